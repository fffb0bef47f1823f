"""Which axes of an image are its channels."""

from keyfold._env_settings import EnvSettings
from keyfold._native import ConfigError


def evident(shape: tuple[int, ...]) -> str | None:
    """The end of three axes that has the channels, if only one is plausible."""
    ends = {"first": (shape[0], *sorted(shape[1:])), "last": (shape[2], *sorted(shape[:2]))}
    squares = [end for end, (_, short, long) in ends.items() if short == long]
    thin = [
        end
        for end, (count, short, long) in ends.items()
        if 4 * count <= short or (count <= 3 and long <= 2 * short)
    ]
    return next((found[0] for found in (squares, thin) if len(found) == 1), None)


def order_of(shape: tuple[int, ...], settings: EnvSettings) -> list[int] | None:
    """The axes as height, width and channels, if `shape` is an image or a stack of images."""
    matters = settings.needs_clear_channels
    if len(shape) != 3 and not (len(shape) == 4 and (matters or settings.channels)):
        return None
    frame = shape[-3:]
    shortest = "first" if frame[0] < min(frame[1:]) else "last"
    end = settings.channels or (evident(frame) if matters else shortest)
    if end is None:
        raise ConfigError(
            f"an observation of shape {shape} could have {frame[0]} channels or {frame[2]}; set "
            "`channels: first` or `channels: last`"
        )
    *stack, a, b, c = range(len(shape))
    return [b, c, *stack, a] if end == "first" else [a, b, *stack, c]
