"""A Camtrap DP package as one table: its media, joined to their deployments and observations."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from mdlt_timm.data.sources.table import Box, Table, text
from mdlt_timm.errors import UserError, listing
from mdlt_timm.runtime.files import parsing

NEEDED = {
    "deployments": {"deploymentID"},
    "media": {"mediaID", "deploymentID", "filePath"},
    "observations": {"deploymentID", "observationType"},
}
# The label of an observation that has no scientific name. `empty` is the word of COCO Camera Traps.
TYPES = {"blank": "empty", "human": "human", "vehicle": "vehicle"}
CORNERS = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")

Record = dict[str, str]


def is_package(content: Any) -> bool:
    resources = content.get("resources") if isinstance(content, dict) else None
    return isinstance(resources, list) and any(
        isinstance(each, dict) and each.get("name") == "media" for each in resources
    )


def from_package(name: str, content: dict[str, Any], load: Callable[[str], Table]) -> Table:
    """`load` reads a table by its path in the package. Sites are the domains, and events the groups."""
    deployments, media, observations = (_resource(name, content, resource, load) for resource in NEEDED)
    by_id = {deployment["deploymentID"]: deployment for deployment in deployments}
    own: dict[str, list[Record]] = defaultdict(list)
    for observation in observations:
        own[observation.get("mediaID", "")].append(observation)
    of_event = _by_medium(name, own.pop("", []), media)
    file_names = Counter(medium.get("fileName", "") for medium in media)
    records: list[Record] = []
    boxes, videos = {}, []
    for medium in media:
        if not (medium.get("fileMediatype") or "image").startswith("image"):
            videos.append(medium["filePath"])
            continue
        deployment, file_name = by_id.get(medium["deploymentID"], {}), medium.get("fileName", "")
        direct, indirect = own.get(medium["mediaID"], []), of_event.get(medium["mediaID"], [])
        events = (each.get("eventID") or each.get("sequenceID") for each in (*direct, *indirect, medium))
        fields = {
            "site": deployment.get("locationName") or deployment.get("locationID") or medium["deploymentID"],
            "event_id": next(filter(None, events), indirect[0].get("observationID", "") if indirect else ""),
            "copy": file_name if file_names[file_name] == 1 else file_name and f"{medium['deploymentID']}/{file_name}",
        }
        # What was seen in the picture itself counts before what was seen in its event.
        for observation in _trusted(direct) or _trusted(indirect) or [{}]:
            if all(observation.get(corner) for corner in CORNERS):
                with parsing(UserError(f"{name}: a box of {medium['filePath']} is not four numbers. Correct it.")):
                    x, y, width, height = (float(observation[corner]) for corner in CORNERS)
                boxes[len(records)] = Box(x, y, width, height, _label(observation))
            records.append({**deployment, **observation, **medium, **fields, "label": _label(observation)})
    table = Table.of_records(name, records)
    table.roles = {"path": "filePath", "alias": "copy", "label": "label", "domain": "site", "group": "event_id"}
    table.boxes, table.passed_over = boxes, {"videos": videos}
    return table


def _trusted(observations: list[Record]) -> list[Record]:
    """Those with a label. Where a person has given one, a classifier counts only if it agrees: it may have the box."""
    labelled = list(filter(_label, observations))
    checked = {_label(each) for each in labelled if each.get("classificationMethod") != "machine"}
    return [each for each in labelled if not checked or _label(each) in checked]


def _label(observation: Record) -> str:
    return observation.get("scientificName") or TYPES.get(observation.get("observationType", ""), "")


def _resource(name: str, content: dict[str, Any], resource: str, load: Callable[[str], Table]) -> list[Record]:
    with parsing(UserError(f"{name} has no {resource} resource with a path, as Camtrap DP has. Export it again.")):
        [described] = [each for each in content["resources"] if each["name"] == resource]
        paths = [] if "data" in described else described["path"]
        tables = [Table.of_records(name, described["data"])] if "data" in described else []
        paths = list(map(text, [paths] if isinstance(paths, str) else paths))
    records = []
    for table in tables + list(map(load, paths)):
        if absent := sorted(NEEDED[resource] - set(table.header)):
            raise UserError(f"{table.name} lacks {listing(absent)}, which Camtrap DP requires. Export it again.")
        records += [
            {key: "" if cell in ("NA", "NaN", "nan") else cell for key, cell in row.items()} for row in table.records()
        ]
    return records


def _by_medium(name: str, events: list[Record], media: list[Record]) -> dict[str, list[Record]]:
    """Observations of events name no medium: they hold for those of their deployment between their start and end."""
    found: dict[str, list[Record]] = defaultdict(list)
    if not events:
        return found
    with parsing(UserError(f"{name}: an event or a medium has no valid time, so they cannot be joined. Correct it.")):
        timelines = defaultdict(list)
        for medium in media:
            timelines[medium["deploymentID"]].append((_time(medium["timestamp"]), medium["mediaID"]))
        for timeline in timelines.values():
            timeline.sort()
        for event in events:
            timeline = timelines[event["deploymentID"]]
            start = bisect_left(timeline, _time(event["eventStart"]), key=lambda entry: entry[0])
            stop = bisect_right(timeline, _time(event["eventEnd"]), key=lambda entry: entry[0])
            for _, medium_id in timeline[start:stop]:
                found[medium_id].append(event)
    return found


def _time(stamp: str) -> datetime:
    time = datetime.fromisoformat(stamp)
    return time if time.tzinfo else time.replace(tzinfo=UTC)
