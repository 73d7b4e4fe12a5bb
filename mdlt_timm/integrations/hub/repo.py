"""Uploads to the Hugging Face Hub: private unless the user says otherwise."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

from mdlt_timm.data.shards.streaming import transfer
from mdlt_timm.data.shards.streaming.retry import lasting_cause, retried, when_to_return
from mdlt_timm.errors import UserError
from mdlt_timm.runtime.progress import say

Operation = CommitOperationAdd | CommitOperationDelete

LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write"
PER_COMMIT = 90  # files; the Hub advises under 100
UNFINISHED = ".mdlt-unfinished"  # lies in a repository between the first and the last commit of an upload
# The client raises plain errors for what the Hub says of a card or of a large file, and so does Xet.
FAULTS = (httpx2.HTTPError, ConnectionError, TimeoutError, ValueError, RuntimeError)


class HubRepo:
    """A repository that is known to exist, to be writable, and to be no more public than the user asked for.

    Opening it creates it, since nothing else proves that the token may. Open it before any long work.
    """

    def __init__(self, name: str, kind: Literal["model", "dataset"], *, public: bool) -> None:
        if name.count("/") != 1:
            raise UserError(f"{name!r} is not a Hub repository's name. Write it as USER/REPO.")
        if get_token() is None:
            raise UserError(f"no Hugging Face token was found. {LOG_IN}.")
        self.name, self.kind, self.may_be_public, self.api = name, kind, public, HfApi()
        self.writable = False
        self._ask(self.api.whoami)
        self.url = str(self._ask(lambda: self.api.create_repo(name, repo_type=kind, private=not public, exist_ok=True)))
        self._ask(lambda: self.api.auth_check(name, repo_type=kind, write=True))
        self.writable = True
        self._ask(self._check_visibility)
        if public and self.private:
            # Its history and its other files would be shown too.
            say(f"{name} already exists as a private repository and stays private. Change that at {self.url}/settings.")

    def files(self) -> list[str]:
        return self._ask(self._files)

    def upload(self, files: Mapping[str, Path | bytes], message: str, *, delete: Iterable[str] = ()) -> None:
        """Change the repository, so that as few as possible see half of an upload.

        Up to PER_COMMIT files take one commit. Of more, the content goes up first, and then the commits follow each
        other at once, in the order of `files`.
        """
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        operations: list[Operation] = [*additions, *(CommitOperationDelete(name) for name in [*delete, UNFINISHED])]
        if len(operations) > PER_COMMIT:
            for start in range(0, len(additions), PER_COMMIT):
                self._ask(partial(self._send_content, additions[start : start + PER_COMMIT]))
            operations.insert(0, CommitOperationAdd(UNFINISHED, b"Run the upload's command again to finish it.\n"))
        starts = range(0, len(operations), PER_COMMIT)
        for number, start in enumerate(starts, 1):
            title = f"{message} ({number} of {len(starts)})" if len(starts) > 1 else message
            self._ask(partial(self._commit, operations[start : start + PER_COMMIT], title))

    def _files(self) -> list[str]:
        return self.api.list_repo_files(self.name, repo_type=self.kind)

    def _send_content(self, additions: list[CommitOperationAdd]) -> None:
        self.api.preupload_lfs_files(self.name, additions, repo_type=self.kind, free_memory=False)

    def _commit(self, operations: Sequence[Operation], message: str) -> None:
        self._check_visibility()  # hours may have passed since it was opened
        there = set(self._files())  # a commit whose answer was lost has deleted its files already
        due = [each for each in operations if isinstance(each, CommitOperationAdd) or each.path_in_repo in there]
        if due:
            self.api.create_commit(self.name, due, commit_message=message, repo_type=self.kind)

    def _check_visibility(self) -> None:
        """The Hub ignores `private=True` for a repository that exists."""
        self.private = bool(self.api.repo_info(self.name, repo_type=self.kind).private)
        if not self.private and not self.may_be_public:
            raise UserError(f"{self.name} exists and is public. Add --public to upload there, or choose another name.")

    def _ask[Result](self, request: Callable[[], Result]) -> Result:
        """Sit out what may pass, for longer once the Hub has been reached, and explain the rest."""

        def attempt() -> Result:
            try:
                return request()
            except (ValueError, RuntimeError) as error:  # round the Hub's answer, which has the status
                if isinstance(error, HfHubHTTPError) or not isinstance(answer := error.__cause__, httpx2.HTTPError):
                    raise
            raise answer

        try:
            return retried(attempt, transfer.PATIENT if self.writable else transfer.BRIEF, _is_transient)
        except FAULTS as error:
            raise UserError(self._explanation(error)) from None

    def _explanation(self, error: Exception) -> str:
        if isinstance(error, HFValidationError):
            return f"{self.name!r} is not a valid Hub name. Use letters, digits, '-', '_' and '.'."
        if isinstance(error, httpx2.TransportError | OfflineModeIsEnabled):
            return (
                f"cannot reach the Hub ({type(error).__name__}). Check the network, and that HF_HUB_OFFLINE is unset."
            )
        status, said, about_card = None, str(error), False
        if isinstance(error, HfHubHTTPError):
            status, about_card = error.response.status_code, error.response.url.path.endswith("/validate-yaml")
            said = f"{status} {error.server_message or ''}"
        reason = textwrap.shorten(re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", said), 300).rstrip(".")  # URLs are signed
        if status == 401:
            return f"the Hub does not accept your token. {LOG_IN}."
        if status == 400 and about_card:
            return f"the Hub refused the card ({reason}). Correct the metadata at the top of README.md."
        if "storage" in said.lower() and not _is_transient(error):
            return f"the Hub refused the upload ({reason}). Free or buy storage there, and run the same command again."
        if status in (403, 404) and not self.writable:
            return f"your token may not write to {self.name} ({reason}). {LOG_IN} there."
        later = "Run the same command again later" if _is_transient(error) else "Fix that, and run the command again"
        return f"the Hub refused the upload ({reason}). {when_to_return(error) or later}."


def _is_transient(error: Exception) -> bool:
    # The client parses the answer about a card before it looks at the status, so there an outage is bad JSON.
    passing = (httpx2.HTTPError, ConnectionError, TimeoutError, json.JSONDecodeError)
    return isinstance(error, passing) and not isinstance(error, OfflineModeIsEnabled) and not lasting_cause(error)
