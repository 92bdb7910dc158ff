"""What the processes of a `jax.distributed` run tell each other.

Each process makes the same calls on the same data, computes its share of the chunks, and receives
the rest. So all of them hold the same results, and take the same decisions on the host.
"""

import jax
import numpy as np

from jaxpost.batch.devices import current
from jaxpost.core.fingerprint import fingerprint
from jaxpost.core.trees import Tree


def from_every_process(tree: Tree) -> list[Tree]:
    """Each process's own NumPy tree of these shapes, in the order of the processes."""
    from jax.experimental.multihost_utils import process_allgather

    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([leaf.nbytes for leaf in leaves])
    # As bytes, no precision setting can touch them; and few lengths mean few compilations.
    message = np.zeros(1 << int(ends[-1]).bit_length(), np.uint8)
    np.concatenate([leaf.ravel().view(np.uint8) for leaf in leaves], out=message[: ends[-1]])
    try:
        with jax.default_device(None):
            messages = process_allgather(message)
    except (RuntimeError, ValueError) as error:
        raise ConnectionError(
            f"Another process of this run was lost, so it cannot go on. {error}"
        ) from None

    def unpacked(received: np.ndarray) -> Tree:
        pairs = zip(np.split(received, ends)[:-1], leaves, strict=True)
        return jax.tree.unflatten(
            structure, [raw.view(a.dtype).reshape(a.shape) for raw, a in pairs]
        )

    return list(map(unpacked, messages))


def check_agreement(work: Tree) -> None:
    """Raise in every process unless all of them are about to share this same work."""
    digest = np.frombuffer(fingerprint(jax.tree.leaves(work)).encode(), np.uint8)
    if any((other != digest).any() for other in from_every_process(digest)):
        raise ValueError(
            "The processes of this run were given different work. Each must make the same calls "
            "in the same order, on the whole of the same data, with the same kind of devices."
        )


def agreed_seed(seed: int) -> int:
    """The first process's value of a 64-bit seed that each drew for itself."""
    if current().processes == 1:
        return seed
    return int(from_every_process(np.array([seed], np.uint64))[0][0])
