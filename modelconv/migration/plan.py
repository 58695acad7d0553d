"""What is to be done for each file, from what OLD, NEW and the journal hold."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from modelconv.api.written_by import LATER
from modelconv.errors import OptionError
from modelconv.migration import survey
from modelconv.migration.journal import COPY, Claim, Journal
from modelconv.migration.naming import ancestors, folded, name_outputs
from modelconv.migration.options import changed_options
from modelconv.migration.replacing import whole_stamp
from modelconv.migration.results import FileReport, Status
from modelconv.migration.survey import Item, Role
from modelconv.migration.tasks import Job, Settings, report_of
from modelconv.readers import Identity, Kind
from modelconv.readers.identity import LATER_TORCHSCRIPT
from modelconv.releases import Releases
from modelconv.storage.names import is_plain_name
from modelconv.storage.ownership import stamp
from modelconv.storage.place import Info, Node
from modelconv.storage.urls import is_url
from modelconv.text import counted, printable

Identify = Callable[[Sequence[str]], Mapping[str, Identity | str]]

_COPIED = (Role.OTHER, Role.LATER)


class Plan:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self.items: dict[str, Item] = {}
        self.empty_folders: list[str] = []
        self._settings, self._new, self._journal = settings, settings.new, journal
        self._listing: dict[str, Info] = {}
        self._identities: dict[tuple[str, str], Identity] = {}
        self._outputs: dict[str, str] = {}
        self._twins: dict[str, str] = {}
        self._taken: set[str] = set()
        self._model_of_record: dict[str, str] = {}

    def survey(self, identify: Identify) -> None:
        """List OLD, look into the files that are new or changed, and name the outputs."""
        settings = self._settings
        self._listing = self._settings.old.walk()
        selected = {name: e for name, e in self._listing.items() if name in settings.selection}
        self.empty_folders = [name for name, e in selected.items() if e.node is Node.FOLDER]
        files = {name: entry.stamp for name, entry in selected.items() if entry.node is Node.FILE}
        self.items = survey.group(
            self._listing, self._identify(files, identify), settings.selection
        )
        self._model_of_record = {
            name: item.name for item in self.items.values() for name in item.files
        }
        models = [name for name, item in self.items.items() if item.role is Role.MODEL]
        copies = [name for name, item in self.items.items() if self._is_copied(item)]
        self._outputs = name_outputs(models, copies, settings.to, self._journal.owners())
        names = self._outputs.values() if settings.to.has_companions else ()
        self._taken = {folded(x) for name in names for x in (name, *ancestors(name))}
        self._twins = {} if settings.dry_run else self._find_twins()

    def _find_twins(self) -> dict[str, str]:
        """Maps each output whose name NEW's disk cannot tell from another's to that other one.

        Of such outputs, one that an earlier run wrote keeps its name.
        """
        counts, owners = Counter(map(folded, self._outputs.values())), self._journal.owners()
        alike = [name for name in self._outputs.values() if counts[folded(name)] > 1]
        alike.sort(key=lambda name: (name not in owners, name))
        return self._new.twins(alike) if alike else {}

    def _identify(self, files: Mapping[str, str], identify: Identify) -> dict[str, Identity | str]:
        for record in self._journal.finished.values():
            if record.to != COPY and files.get(record.source) == record.source_stamp:
                is_later = record.releases and Releases.of(record.releases).last in LATER
                known = LATER_TORCHSCRIPT if is_later else Identity(Kind.MODEL, "converted before")
                self._identities.setdefault((record.source, record.source_stamp), known)
        found = dict(identify([key[0] for key in files.items() if key not in self._identities]))
        for name, identity in found.items():
            if isinstance(identity, Identity):
                self._identities[name, files[name]] = identity
        found = {key[0]: found.get(key[0]) or self._identities[key] for key in files.items()}
        if self._settings.modern:
            later = LATER_TORCHSCRIPT._replace(kind=Kind.MODEL)
            found |= {name: later for name in found if found[name] == LATER_TORCHSCRIPT}
        return found

    def _is_copied(self, item: Item) -> bool:
        can_copy = item.role in _COPIED or (item.role is Role.LINK and self._new.has_links)
        return self._settings.copy_others and can_copy

    def relative(self, file: str | os.PathLike[str]) -> str:
        """The name in OLD of a file that is given by that name, or by a path or URL."""
        text = os.fspath(file)
        name = "" if is_url(text) else Path(text).as_posix()
        if not self._is_known(name):
            name = self._settings.old.name_of(text) or name
        if text in self.items:  # a bucket's odd key is reported, not mended
            return text
        if not is_plain_name(name):
            raise OptionError(f"it is not in {self._settings.old}", file=text)
        return name

    def _is_known(self, name: str) -> bool:
        return name in self.items or name in self._listing

    def item_names(self, names: Iterable[str]) -> list[str]:
        """A record stands for its model, and nothing is named twice."""
        owners = (n if n in self.items else self._model_of_record.get(n, n) for n in names)
        return list(dict.fromkeys(owners))

    def is_out_of_date(self, names: Sequence[str]) -> bool:
        """Whether OLD has changed under these names since the survey."""
        if not all(map(self._is_known, names)):
            return True
        items = [self.items[name] for name in self.item_names(names) if name in self.items]
        items = [item for item in items if item.name in self._outputs or item.role in _COPIED]
        now = self._settings.old.each(stamp, [name for item in items for name in item.files])
        return any(survey.combined_stamp(item.files, now) != item.stamp for item in items)

    def decide(self, names: Sequence[str]) -> dict[str, FileReport | Job]:
        """A job for each file that needs work, and a report for each of the rest."""
        outputs = [self._outputs[name] for name in names if name in self._outputs]
        records = {self._new / name: self._journal.finished.get(name) for name in outputs}
        found = self._new.each(lambda place: whole_stamp(place, records[place]), outputs)
        return {
            name: self._decide(self.items[name], found[self._outputs[name]])
            if name in self._outputs
            else self._without_output(name)
            for name in names
        }

    def _without_output(self, name: str) -> FileReport:
        if item := self.items.get(name):
            status: Status = "failed" if item.role is Role.UNREADABLE else "skipped"
            return FileReport(source=name, status=status, cause=item.description)
        if name in self._listing:
            return FileReport(source=name, status="skipped", cause="not selected")
        return FileReport(source=name, status="failed", cause="OLD has no such file")

    def _decide(self, item: Item, output_stamp: str | None) -> FileReport | Job:
        output, is_model = self._outputs[item.name], item.role is Role.MODEL
        if twin := self._twins.get(output):
            cause = f"NEW's disk takes its output {output} and {twin} for one name"
            return FileReport(source=item.name, status="failed", cause=cause, advice="Rename one.")
        to = self._settings.to.name if is_model else COPY
        # Companions stay ours when their main file is gone, as after a kill.
        earlier = self._journal.claims.get(output) or self._journal.finished.get(output)
        digests = earlier.companion_digests if earlier else ()
        claim = Claim(source=item.name, output=output, to=to, companion_digests=digests)
        previous = None if output_stamp is None else self._journal.finished.get(output)
        changes: tuple[str, ...] = ()
        if previous is not None:
            recipe = self._settings.recipes.of(previous.releases)
            before = (previous.source, previous.source_stamp, previous.options)
            now = (item.name, item.stamp, recipe.fingerprint if is_model else "")
            is_done = before == now and not previous.lacks_check(self._settings.verify)
            if is_done and previous.output_stamp == output_stamp:
                return report_of(previous, "unchanged")
            if not is_model and previous.to != COPY and before[:2] == now[:2]:
                cause = "converted by an earlier run with --modern; no copy replaces that output"
                return FileReport(source=item.name, status="skipped", cause=cause)
            changes = changed_options(previous, claim.to, recipe)
        # Another source's output may go only if that source is being given a new one.
        if previous and previous.source not in self._outputs and not self._settings.force:
            cause = f"its output {output} already exists, as that of {previous.source}"
            advice = "Delete that, or use --force."
            return FileReport(source=item.name, status="failed", cause=cause, advice=advice)
        # A name that an earlier run gave out stays, even if another output now needs one beside it.
        possible = self._settings.to.companions(output) if is_model else ()
        barred = tuple(name for name in possible if folded(name) in self._taken)
        return Job(item, claim, previous, output_stamp is None, changes, barred)

    def warnings(self) -> tuple[str, ...]:
        warnings = [
            f"--include {printable(pattern)} fits no file in {self._settings.old}"
            for pattern in self._settings.selection.idle_includes(self._listing)
        ]
        if later := sum(item.role is Role.LATER for item in self.items.values()):
            files = f"{counted(later, 'file')} of {LATER_TORCHSCRIPT.description}"
            warnings.append(f"add --modern to convert the {files} too")
        return tuple(warnings)
