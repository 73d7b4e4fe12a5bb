"""Uploads to the Hugging Face Hub: private unless the user says otherwise."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

from mdlt_timm.errors import UserError
from mdlt_timm.runtime.progress import say

LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write"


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
        with self._explained():
            self.api.whoami()
            self.url = str(self.api.create_repo(name, repo_type=kind, private=not public, exist_ok=True))
            self.api.auth_check(name, repo_type=kind, write=True)
            self.private = self._check_visibility()
        if public and self.private:
            # Its history and its other files would be shown too.
            say(f"{name} already exists as a private repository and stays private. Change that at {self.url}/settings.")

    def files(self) -> list[str]:
        with self._explained():
            return self.api.list_repo_files(self.name, repo_type=self.kind)

    def upload(self, files: Mapping[str, Path | bytes], message: str, *, delete: Iterable[str] = ()) -> None:
        """Change the repository in one commit, so that nobody sees half of an upload."""
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        deletions = [CommitOperationDelete(name) for name in delete]
        with self._explained():
            self.private = self._check_visibility()  # hours may have passed since it was opened
            self.api.create_commit(self.name, [*deletions, *additions], commit_message=message, repo_type=self.kind)

    def _check_visibility(self) -> bool:
        """Whether it is private. The Hub ignores `private=True` for a repository that exists."""
        private = bool(self.api.repo_info(self.name, repo_type=self.kind).private)
        if not private and not self.may_be_public:
            raise UserError(f"{self.name} exists and is public. Add --public to upload there, or choose another name.")
        return private

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except HFValidationError:
            raise UserError(f"{self.name!r} is not a valid Hub name. Use letters, digits, '-', '_' and '.'.") from None
        except HfHubHTTPError as error:
            status = error.response.status_code
            if status == 401:
                raise UserError(f"the Hub does not accept your token. {LOG_IN}.") from None
            if status in (403, 404):
                raise UserError(f"your token may not write to {self.name}. {LOG_IN} there.") from None
            reason = f"{status} {error.server_message or ''}".strip()
            raise UserError(f"the Hub refused the upload ({reason}). Run the same command again later.") from None
        except (httpx2.TransportError, OfflineModeIsEnabled) as error:
            raise UserError(
                f"cannot reach the Hub ({type(error).__name__}). Check the network, and that HF_HUB_OFFLINE is unset."
            ) from None
