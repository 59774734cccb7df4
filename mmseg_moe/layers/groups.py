"""Which expert owns which classes."""

from collections.abc import Mapping, Sequence

from mmseg_moe.utils.errors import InputError


def class_groups(superclasses: Mapping[str, Sequence], classes: Sequence) -> dict[str, list[int]]:
    """The class ids of each superclass, once every class is known to be in just one.

    They come in the order of their first classes. The order in a config cannot be relied on,
    since mmengine sorts the keys when it saves one.
    """
    ids = {name: index for index, name in enumerate(classes)}
    owners: dict[object, str] = {}
    for superclass, members in superclasses.items():
        if not members:
            raise InputError(f"The superclass {superclass!r} is empty")
        for name in members:
            if name in owners:
                raise InputError(f"Class {name!r} is in both {owners[name]!r} and {superclass!r}")
            if name not in ids:
                raise InputError(f"The superclass {superclass!r} lists an unknown class, {name!r}")
            owners[name] = superclass
    orphans = [name for name in classes if name not in owners]
    if orphans:
        raise InputError(f"These classes are in no superclass: {orphans}")
    groups = {key: sorted(ids[name] for name in members) for key, members in superclasses.items()}
    return dict(sorted(groups.items(), key=lambda item: item[1]))
