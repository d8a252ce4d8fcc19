"""What the admin does to the ledger. Each method is one transaction, and is written to the audit log."""

import time
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from sqlalchemy import Connection, Row, func, select, tuple_, union
from sqlalchemy.dialects.sqlite import insert

from chestnode.daemon.config import Peer
from chestnode.daemon.errors import CommandError
from chestnode.daemon.states import State
from chestnode.daemon.store import events, history, merges, rows
from chestnode.daemon.store.events import Action
from chestnode.daemon.store.ledger import Ledger
from chestnode.daemon.store.merges import Identity
from chestnode.daemon.store.outbox import enqueue, settle
from chestnode.daemon.store.schema import (
    EVERY_PEER,
    comparisons,
    instances,
    outbox,
    pauses,
    strangers,
    studies,
    users,
)
from chestnode.pipelines.imaging.patients import Patient


def _identity(connection: Connection, patient_id: str, issuer: str | None) -> Identity:
    named = (select(table.c.issuer).where(table.c.patient_id == patient_id) for table in (studies, strangers))
    issuers = set(connection.scalars(union(*named)))
    if issuer is None and len(issuers) > 1:
        raise CommandError(f"That ID comes from several issuers: {', '.join(map(repr, sorted(issuers)))}. Name one.")
    if not issuers or issuer not in (None, *issuers):
        raise CommandError("The node has no study of that patient. IDs are matched exactly, letter case included.")
    return patient_id, issuers.pop() if issuer is None else issuer


class Steering:
    def __init__(self, ledger: Ledger, actor: str) -> None:
        self._transaction = ledger.transaction
        self._actor = actor

    def retry(self, study_id: int) -> None:
        with self._transaction() as connection:
            study = rows.numbered(connection, study_id)
            if not rows.digests(connection, study_id):
                raise CommandError(f"Study {study_id} has no radiograph and no CT.")
            known = history.known_study(connection, study.uid)
            if not (study.has_images or (known and known.memory)):
                raise CommandError(f"The images of study {study_id} have expired. Send them again.")
            # Results that have expired are made anew, even if they say the same.
            rows.change(
                connection, study_id, forwarded=True, fingerprint=study.fingerprint if study.has_results else None
            )
            rows.restart(connection, study.id, time.time())
            self._note(connection, study_id, "retry")

    def resend(self, study_id: int, revision: int, files: Sequence[str], peers: Mapping[str, Peer]) -> None:
        with self._transaction() as connection:
            study = rows.numbered(connection, study_id)
            if not (study.stands and study.revision == revision):
                raise CommandError(f"Study {study_id} has no current results. Use `chestnode retry`.")
            if not (study.has_results and files):
                raise CommandError(f"The results of study {study_id} have expired. `chestnode retry` makes new ones.")
            same = outbox.c.study_id == study_id, outbox.c.revision == revision, outbox.c.peer.in_(list(peers))
            connection.execute(outbox.delete().where(*same))
            rows.change(connection, study_id, state=State.SENDING, problem=None)
            enqueue(connection, study_id, revision, files, peers, only_these=True)
            settle(connection, study_id)
            self._note(connection, study_id, f"resend to {', '.join(peers)}")

    def exclude(self, study_id: int, *, excluded: bool) -> int:
        """Returns how many reports rested on the study, and are reissued."""
        with self._transaction() as connection:
            rows.change(connection, study_id, excluded=excluded)
            self._note(connection, study_id, "exclude" if excluded else "exclude, undone")
            return history.reissue(connection, comparisons.c.prior_id == study_id, time.time()) if excluded else 0

    def merge(self, old: tuple[str, str | None], new: tuple[str, str | None], *, force: bool) -> None:
        with self._transaction() as connection:
            identities = [_identity(connection, *patient) for patient in (old, new)]
            if not all(Patient(*identity, "", "").identified for identity in identities):
                raise CommandError("A placeholder ID may stand for many patients, and cannot be merged.")
            if identities[0] in merges.group(connection, identities[1]).identities:
                raise CommandError("The two are one patient already.")
            if merges.is_merged(connection, identities[0]):
                raise CommandError("That ID has been merged into another. Merge that one, or use --undo first.")
            ours, theirs = (self._studies(connection, identity) for identity in identities)
            if not (ours and theirs):
                raise CommandError("One of the two has no study left under that ID.")
            details = ({Patient("", "", row.birth_date, row.sex) for row in found} for found in (ours, theirs))
            if (differ := any(one.contradicts(other) for one, other in product(*details))) and not force:
                raise CommandError("The two differ in birth date or sex. If they are one person, add --force.")
            vouched = set(filter(None, map(rows.patient_of, (*ours, *theirs)))) if differ else ()
            merges.join(connection, identities[0], identities[1], vouched)
            for study in ours:
                self._note(connection, study.id, f"merge with the patient of study {theirs[-1].id}")

    def unmerge(self, patient_id: str, issuer: str | None) -> int:
        """Returns how many reports rested on the merge, and are reissued."""
        with self._transaction() as connection:
            identity = _identity(connection, patient_id, issuer)
            if not merges.is_merged(connection, identity):
                raise CommandError("That ID has not been merged into another.")
            merges.split(connection, identity)
            own = [study.id for study in self._studies(connection, identity)]
            for study_id in own:
                self._note(connection, study_id, "merge, undone")
            across = comparisons.c.study_id.in_(own) != comparisons.c.prior_id.in_(own)
            # The reports that are superseded show the other patient's images, so a purge of that one must find them.
            shown = select(comparisons.c.study_id, studies.c.patient_id, studies.c.issuer).where(across)
            shown = shown.join(studies, studies.c.id == comparisons.c.prior_id)
            connection.execute(strangers.insert().prefix_with("OR IGNORE").from_select(strangers.c.keys(), shown))
            return history.reissue(connection, across, time.time())

    def studies_of(self, patient_id: str, issuer: str | None) -> tuple[list[Row[Any]], list[Row[Any]]]:
        """Of this ID and those merged with it: the studies that hold any image of it, and those that once did."""
        with self._transaction() as connection:
            group = merges.group(connection, _identity(connection, patient_id, issuer))
            stated = tuple_(*(func.json_extract(instances.c.patient, f"$[{n}]") for n in (0, 1)))
            mixed = select(instances.c.study_id).where(stated.in_(list(group.identities)))
            once = select(strangers.c.study_id).where(
                tuple_(*strangers.c["patient_id", "issuer"]).in_(list(group.identities))
            )
            own = group.studies | studies.c.id.in_(mixed)
            whole, former = (connection.execute(select(studies).where(w)).all() for w in (own, studies.c.id.in_(once)))
            return list(whole), [study for study in former if study not in whole]

    def pause(self, peer: str, *, paused: bool) -> set[str]:
        """Returns the peers that are paused afterwards."""
        with self._transaction() as connection:
            if paused:
                connection.execute(insert(pauses).values(peer=peer).on_conflict_do_nothing())
            else:
                connection.execute(
                    pauses.delete() if peer == EVERY_PEER else pauses.delete().where(pauses.c.peer == peer)
                )
            self._note(connection, None, f"{'pause' if paused else 'resume'} {peer}")
            return set(connection.scalars(select(pauses.c.peer)))

    def set_user(self, name: str, password_hash: str | None) -> None:
        """None removes the user."""
        with self._transaction() as connection:
            existed = connection.execute(users.delete().where(users.c.name == name)).rowcount
            if password_hash:
                connection.execute(users.insert().values(name=name, password_hash=password_hash))
            elif not existed:
                raise CommandError(f"There is no user {name}.")
            self._note(connection, None, f"{'set' if password_hash else 'remove'} the user {name}")

    @staticmethod
    def _studies(connection: Connection, identity: Identity) -> list[Row[Any]]:
        query = select(studies).where(merges.group(connection, identity).studies)
        return list(connection.execute(query.order_by(studies.c.id)))

    def _note(self, connection: Connection, study_id: int | None, detail: str) -> None:
        events.note(connection, Action.STEERED, study_id, detail, self._actor)
