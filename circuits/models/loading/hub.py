"""Find a pretrained model's files: by TransformerLens alias, by Hub name or in a folder."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from http import HTTPStatus
from pathlib import Path

from huggingface_hub import (
    HfApi,
    ModelInfo,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import filter_repo_objects

from circuits.models.lens.families import read_config
from circuits.models.lens.library import official_names
from circuits.models.loading.trainer_runs import checkpoints, holds_a_model
from circuits.support.errors import InputError, Notice, first_line, unknown_name

# No pickles and no code.
_TEXT_FILES = ["*.json", "merges.txt", "*.model", "chat_template.jinja"]
_WEIGHTS = ["model*.safetensors", "adapter_model.safetensors"]
_WHOLE = "model.safetensors"
_CONFIGS = ("config.json", "adapter_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_PICKLES_ONLY = ("NeelNanda/", "ArthurConmy/", "Baidicoot/")
"""The owners of TransformerLens's toy models, which its own loader reads from `.pth` files."""

SECONDS_IF_CACHED, SECONDS_OTHERWISE = 5, 30
"""How long to wait for an answer from the Hub."""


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


def only_pickles(name: str) -> InputError:
    return InputError(f"{name} has no safetensors weights; pickled weights are never opened")


def locate(
    name: str, revision: str | None = None, other_names: Iterable[str] = (), weights: bool = True
) -> Checkpoint:
    """Download the model unless it is cached. `other_names` are suggested for a misspelling.

    A folder wins over an alias or a Hub name, as it does in `transformers`.
    """
    path = Path(name).expanduser()
    if name and path.is_dir():
        require_no_revision(f"the folder {name}", revision)
        if not holds_a_model(path) and (saved := checkpoints(path)):
            raise InputError(
                f"{name} holds only checkpoints; give one, such as {saved[max(saved)]}, "
                "or give them all to probes.compare"
            )
        return Checkpoint(path)
    aliases = official_names()
    official = aliases.get(name.lower())
    if official is None:
        if path.is_file():
            raise InputError(f"{name!r} is a file; give the folder that holds the model")
        if not _HUB_NAME.fullmatch(name) or path.parent.is_dir():
            hint = "Give a TransformerLens alias, a Hub name (owner/model) or a folder."
            raise unknown_name("model", name, [*other_names, *aliases], hint)
    elif official.startswith(_PICKLES_ONLY):
        raise InputError(
            f"{name} exists only as a pickle, which is never opened; if you trust it, load it "
            "with HookedTransformer.from_pretrained and pass it to probes.run"
        )
    repository = official or name
    try:
        folder = _download(repository, revision, weights)
    except InputError:
        raise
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


def _download(repository: str, revision: str | None, weights: bool) -> Path:
    """The current files or, if the Hub cannot be reached, a cached copy that can be loaded."""
    cached = _cached_folder(repository, revision)
    usable = cached if cached and (not weights or any(cached.glob("*.safetensors"))) else None
    try:
        return _current_files(repository, revision, weights, usable)
    except Exception as error:
        if usable is None or not _is_unreachable(error):
            raise
        said = (
            f"could not reach the Hub ({first_line(error, 80)}), so using the cached commit "
            f"{usable.name} of {repository}, which may be out of date"
        )
        warnings.warn(said, Notice, stacklevel=1)
        return usable


def _is_unreachable(error: BaseException | None) -> bool:
    """Whether the Hub is silent or out of service. A refusal, or a full disk, is neither."""
    if isinstance(error, LocalEntryNotFoundError):  # a download's word for any failed request
        return _is_unreachable(error.__cause__)
    if isinstance(error, HfHubHTTPError):
        answer = error.response
        return answer.is_server_error or answer.status_code == HTTPStatus.TOO_MANY_REQUESTS
    # Any other `HTTPError` came without an answer. Offline mode raises a `ConnectionError`.
    return isinstance(error, HTTPError | ConnectionError | TimeoutError)


def _current_files(
    repository: str, revision: str | None, weights: bool, cached: Path | None
) -> Path:
    """File by file, because `snapshot_download` waits for ever on a silent Hub."""
    seconds = SECONDS_IF_CACHED if cached else SECONDS_OTHERWISE
    compared = weights and revision not in (None, "main")
    listing = HfApi().model_info(
        repository, revision=revision, timeout=seconds, files_metadata=compared
    )
    listed = [file.rfilename for file in listing.siblings or []]
    patterns = [*_TEXT_FILES, *_WEIGHTS] if weights else _TEXT_FILES
    wanted = list(filter_repo_objects(listed, allow_patterns=patterns))
    config = next((name for name in _CONFIGS if name in wanted), None)
    if config is None:
        raise InputError(f"{repository} has no config.json at its top level")
    if compared:
        _mention_weights_of_main(repository, str(revision), listing, seconds)
    if cached and cached.name == listing.sha and all((cached / file).is_file() for file in wanted):
        return cached

    # The files come from another service, on whose silence a download retries for minutes.
    get_hf_file_metadata(hf_hub_url(repository, config, revision=listing.sha), timeout=seconds)
    folder = Path(hf_hub_download(repository, config, revision=listing.sha)).parent
    if weights and config == "config.json":
        read_config(repository, folder)
    for file in wanted:
        hf_hub_download(repository, file, revision=listing.sha)
    # Only this points the cache's branch at the new commit, so until now the old one was usable.
    hf_hub_download(repository, config, revision=revision)
    return folder


def _mention_weights_of_main(
    repository: str, revision: str, listing: ModelInfo, seconds: float
) -> None:
    """Many of pythia-2.8b's training checkpoints, for one, hold the final weights by mistake."""
    try:
        main = HfApi().model_info(repository, timeout=seconds, files_metadata=True)
    except RevisionNotFoundError:  # a repository need not have a main branch
        return
    if str(main.sha).startswith(revision):  # this asks for main, by its commit
        return
    own, of_main = _weight_digests(listing), _weight_digests(main).values()
    if same := sorted(file for file, digest in own.items() if digest in of_main):
        which = "the same weights" if len(same) == len(own) else f"the same {', '.join(same)}"
        said = f"revision {revision} of {repository} has {which} as its main branch, byte for byte"
        warnings.warn(said, Notice, stacklevel=1)


def _weight_digests(listing: ModelInfo) -> dict[str, str]:
    """By file. Where there is a whole file, its shards are never read."""
    files = filter_repo_objects(
        listing.siblings or [], allow_patterns=_WEIGHTS, key=lambda file: file.rfilename
    )
    found = {file.rfilename: file.lfs.sha256 for file in files if file.lfs}
    return {_WHOLE: found[_WHOLE]} if _WHOLE in found else found


def _cached_folder(repository: str, revision: str | None) -> Path | None:
    for file in _CONFIGS:
        if isinstance(path := try_to_load_from_cache(repository, file, revision=revision), str):
            return Path(path).parent
    return None
