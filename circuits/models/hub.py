"""Find a pretrained model's files: by TransformerLens alias, by Hub name or in a folder."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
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
_FILES = ["*.json", "model*.safetensors", "merges.txt", "*.model"]
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    official_name: str | None = None
    """TransformerLens's name for it, if it has one."""
    revision: str | None = None
    """The commit on the Hub."""


def locate(name: str, revision: str | None, other_names: Iterable[str]) -> Checkpoint:
    """Download the model unless it is cached. `other_names` are suggested for a misspelling."""
    aliases = make_model_alias_map()
    official = aliases.get(name.lower())
    if official is None:
        path = Path(name).expanduser()
        if name and path.is_dir():
            if revision is not None:
                raise InputError("--revision applies to a model on the Hub, not to a folder")
            return Checkpoint(path)
        if path.is_file():
            raise InputError(f"{name!r} is a file; give the folder that holds the model")
        if not _HUB_NAME.fullmatch(name) or path.parent.is_dir():
            hint = "Give a TransformerLens alias, a Hub name (owner/model) or a folder."
            raise unknown_name("model", name, [*other_names, *aliases], hint)
    repository = official or name
    try:
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=_FILES))
    except RevisionNotFoundError as error:
        raise InputError(f"{repository} has no revision {revision!r}") from error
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
        raise InputError(f"could not download {repository}: {first_line(error)}") from error
    return Checkpoint(folder, official, revision=folder.name)
