"""A small certificate authority, made with openssl."""

from tests.programs import run

_NEW_KEY = "-newkey", "rsa:2048", "-nodes", "-days", "2"


def issue(folder, *names):
    """Writes trusted.pem, and NAME.pem with NAME.key for each name. They are valid for loopback."""
    folder.mkdir(exist_ok=True)
    authority = folder / "trusted.pem", folder / "trusted.key"
    run(
        "openssl",
        "req",
        "-x509",
        *_NEW_KEY,
        "-subj",
        f"/CN={folder.name}",
        "-out",
        authority[0],
        "-keyout",
        authority[1],
    )
    for name in names:
        files = "-out", folder / f"{name}.pem", "-keyout", folder / f"{name}.key"
        extensions = "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"
        signer = "-CA", authority[0], "-CAkey", authority[1]
        run("openssl", "req", "-x509", *_NEW_KEY, "-subj", f"/CN={name}", *signer, *extensions, *files)
    return folder


def setting(table, folder, name):
    files = f'certificate = "{folder}/{name}.pem", key = "{folder}/{name}.key", trusted = "{folder}/trusted.pem"'
    return f"{table} = {{ {files} }}"
