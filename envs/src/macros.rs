//! Macros for the crate's own use.

/// Returns an error with this message unless `$condition` holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+).into());
        }
    };
}

/// Implements these `&self` methods of a wrapper by calling them on its field `env`.
macro_rules! delegate {
    ($(fn $method:ident() -> $result:ty;)+) => {$(
        fn $method(&self) -> $result {
            self.env.$method()
        }
    )+};
}
