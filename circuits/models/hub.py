"""Find a pretrained model's files: by TransformerLens alias, by Hub name or in a folder."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from transformer_lens.loading_from_pretrained import make_model_alias_map

from circuits.errors import InputError, first_line, unknown_name

# No pickles and no code.
_TEXT_FILES, _WEIGHTS = ["*.json", "merges.txt", "*.model"], "model*.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    official_name: str | None = None
    """TransformerLens's name for it, if it has one."""
    revision: str | None = None
    """The commit on the Hub."""


def require_no_revision(name: str, revision: str | None) -> None:
    if revision is not None:
        raise InputError(f"--revision applies to a model on the Hub, not to {name}")


def locate(
    name: str, revision: str | None = None, other_names: Iterable[str] = (), weights: bool = True
) -> Checkpoint:
    """Download the model unless it is cached. `other_names` are suggested for a misspelling."""
    aliases = make_model_alias_map()
    official = aliases.get(name.lower())
    if official is None:
        path = Path(name).expanduser()
        if name and path.is_dir():
            require_no_revision(name, revision)
            return Checkpoint(path)
        if path.is_file():
            raise InputError(f"{name!r} is a file; give the folder that holds the model")
        if not _HUB_NAME.fullmatch(name) or path.parent.is_dir():
            hint = "Give a TransformerLens alias, a Hub name (owner/model) or a folder."
            raise unknown_name("model", name, [*other_names, *aliases], hint)
    repository = official or name
    try:
        files = [*_TEXT_FILES, _WEIGHTS] if weights else _TEXT_FILES
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=files))
    except RevisionNotFoundError as error:
        raise InputError(f"the Hub has no revision {revision!r} of {repository}") from error
    except GatedRepoError as error:
        raise InputError(f"{repository} is gated: accept its terms and set HF_TOKEN") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        if official:
            raise InputError(
                f"could not download {repository}: the Hub does not have it"
            ) from error
        hint = "The Hub has no such public model, and there is no such folder."
        raise unknown_name("model", name, aliases, hint) from error
    except Exception as error:  # the Hub's client raises its HTTP library's errors as they are
        nearest = get_close_matches(name.lower(), aliases, n=1, cutoff=0.8)
        hint = f" Did you mean {nearest[0]!r}?" if nearest and not official else ""
        reason = first_line(error, 120).rstrip(".")
        which = f"{repository} at revision {revision}" if revision else repository
        raise InputError(f"could not download {which}: {reason}.{hint}") from error
    return Checkpoint(folder, official, revision=folder.name)
