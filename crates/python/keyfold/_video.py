"""MP4 files, for the native code."""

from typing import Any

from numpy.typing import NDArray


def to_mp4(frames: list[NDArray[Any]], seconds_each: float) -> bytes:
    try:
        import imageio.v2 as imageio
        import imageio_ffmpeg  # noqa: F401
    except ImportError:
        raise ImportError('an MP4 needs `pip install "imageio[ffmpeg]"`; or name a .gif') from None
    write: Any = imageio.mimwrite
    return bytes(write("<bytes>", frames, format="mp4", fps=1 / seconds_each, macro_block_size=2))
