import re
import tomllib

import pytest

from chestnode.daemon.config import Peer, Route, Settings, load_settings
from chestnode.daemon.dimse.access import may_connect
from chestnode.daemon.errors import SettingsError
from tests import needs


def test_the_commented_file_shows_every_key_with_its_default():
    text = (needs.ROOT / "conf" / "chestnode.toml").read_text()
    with_peer = re.sub(r"(?m)^# (?=\[peers|\w+ = )", "", text)
    assert tomllib.loads(with_peer) | {"routes": []} == Settings(peers={"pacs": Peer()}).model_dump(mode="json")
    (route,) = tomllib.loads("\n".join(re.findall(r"(?m)^#   (.*)", text)))["routes"]
    assert Route(**route).model_fields_set == set(Route.model_fields)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[listener]\nquiet_secs = 1", "listener.quiet_secs is not a setting. Did you mean listener.quiet_seconds?"),
        ("[listner]\nport = 1", "listner is not a setting. Did you mean listener?"),
        ("[peers.pacs]\nresult = true", "Did you mean peers.pacs.results?"),
        ("[peers.pacs]\nAE_Title = 'X'", "Did you mean peers.pacs.ae_title?"),
        ("[web]\ndata_dir = 'x'", "wrong [table]: did you mean data_dir?"),
        ("[web]\ncolour = 1", "The keys here are port, login"),
        ("[web]\nport = 70000", "web.port = 70000: Input should be less than or equal to 65535"),
        ("[listener]\nae_title = 'A_TITLE_THAT_IS_TOO_LONG'", "1 to 16 ASCII characters"),
        ("[peers.pacs]\nhost = 'pacs:104'", "the port has its own key"),
        ("[peers]\nhost = 'pacs'", "such as [peers.pacs]"),
        ("[[routes]]\nmodalty = 'CT'", "routes.1.modalty is not a setting. Did you mean routes.1.modality?"),
        ("[[routes]]\ndestinations = 'pax'", "route 1 names pax, which is no peer with results = true"),
        ("[routes]\nmodality = 'CT'", "in double brackets"),
        ("[storage]\nhistory_days = 5", "storage: history_days removes everything"),
        ("[analysis]\nscheduler = 'tcp://dask:8786'", "never go to a cluster unencrypted"),
        ("[listener]\nae_title = CHESTNODE", "line 2"),
    ],
)
def test_a_wrong_setting_names_its_key_and_the_fix(tmp_path, text, expected):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(SettingsError, match=re.escape(expected)):
        load_settings(tmp_path / "c.toml")


def test_a_file_saved_on_windows_with_a_relative_folder(tmp_path):
    (tmp_path / "c.toml").write_bytes('\ufeffdata_dir = "données"\r\n[listener]\r\nport = 104\r\n'.encode())
    settings = load_settings(tmp_path / "c.toml")
    assert (settings.data_dir, settings.listener.port) == (tmp_path / "données", 104)


def test_the_environment_overrides_one_key(tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text("[listener]\nport = 104\nquiet_seconds = 9")
    monkeypatch.setenv("CHESTNODE_LISTENER__PORT", "105")
    listener = load_settings(tmp_path / "c.toml").listener
    assert (listener.port, listener.quiet_seconds) == (105, 9)


@pytest.mark.parametrize(
    ("peers", "ae_title", "address", "admitted"),
    [
        ([], "ANY", "127.0.0.1", True),
        ([], "ANY", "::ffff:127.0.0.1", True),
        ([], "ANY", "192.0.2.1", False),
        ([Peer(host="localhost")], "ORTHANC", "127.0.0.1", True),
        ([Peer()], "OTHER", "127.0.0.1", False),
        ([Peer(), Peer(ae_title="B", host="127.0.0.2")], "B", "127.0.0.1", False),
    ],
)
def test_who_may_connect(peers, ae_title, address, admitted):
    assert may_connect(peers, ae_title, address) is admitted
