class StoreError(Exception):
    """A store operation failed. The message names the cause."""


class UnknownModelError(StoreError):
    """No such name or version is stored."""


class DamagedModelError(StoreError):
    """A stored file fails its checksum, or has a format that this release cannot read."""
