"""The native classes, and the native functions that this package wraps. `_core.pyi` lists them."""

from keyfold.array._native_modules import define

define(__name__)
