"""The digest of a study whose task is defined outside the package."""

import inspect
import pickle
import secrets
import sys
from hashlib import sha256
from typing import Any

from fieldbound.data.signal import hash_array
from fieldbound.storage.directory import ANALYSIS_ROLES
from fieldbound.storage.fits import compute_cache_key
from fieldbound.storage.manifest import Manifest


def hash_module_source(module_name: str) -> str | None:
    """Return the hash of an imported module's source, or None if it has none, as in a notebook."""
    try:
        return sha256(inspect.getsource(sys.modules[module_name]).encode()).hexdigest()
    except (KeyError, OSError, TypeError):
        return None


def _hash_option(value: Any) -> str | None:
    if hasattr(value, "__array__") and hasattr(value, "detach"):
        # A tensor's pickle contains its memory address.
        return hash_array(value.detach().cpu().resolve_conj().numpy())
    try:
        return sha256(pickle.dumps(value)).hexdigest()
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


def compute_study_digest(
    manifest: Manifest, options: Any, source_hashes: tuple[str | None, ...]
) -> str:
    """Return `manifest.digest`, extended by the task's source, options and stored inputs.

    If a source or an option cannot be hashed, the digest is random, so that no fit is reused.
    """
    option_hashes = {k: _hash_option(value) for k, value in options if k not in ANALYSIS_ROLES}
    if None in (*source_hashes, *option_hashes.values()):
        return secrets.token_hex(16)
    inputs = {role: stem for role, stem in manifest.inputs.items() if role not in ANALYSIS_ROLES}
    return compute_cache_key(manifest.digest, source_hashes, option_hashes, inputs)
