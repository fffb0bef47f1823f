//! The built-in environments with several agents.

mod in_a_row;
mod spread;

pub use self::in_a_row::InARow;
pub use self::spread::{Spread, SpreadOptions};
