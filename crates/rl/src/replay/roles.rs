//! What a record's fields mean to a buffer, going by their names and types.

use keyfold_array::DType;

use super::layout::{Column, Layout, mismatch};
use super::{ReplayConfig, ReplayError};

/// What a flag says of its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Terminated,
    Truncated,
    /// The episode has ended, in either way.
    Done,
}

impl Ending {
    /// Other libraries' names count too, in the singular or the plural.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let name = name.strip_prefix("is_").unwrap_or(&name);
        match name.strip_suffix('s').unwrap_or(name) {
            "terminated" | "termination" | "terminal" | "term" => Some(Self::Terminated),
            "truncated" | "truncation" | "trunc" | "timeout" => Some(Self::Truncated),
            "done" => Some(Self::Done),
            _ => None,
        }
    }
}

/// The place of a number of any type in a row. The flag is set unless the number is 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flag {
    pub ending: Ending,
    offset: usize,
    dtype: DType,
}

impl Flag {
    pub fn of(column: &Column) -> Option<Self> {
        let Column { offset, dtype, .. } = *column;
        let ending = Ending::named(&column.name).filter(|_| column.is_scalar())?;
        Some(Self { ending, offset, dtype })
    }

    #[inline]
    pub fn is_set(self, row: &[u8]) -> bool {
        let (&last, rest) =
            row[self.offset..][..self.dtype.size()].split_last().expect("it has a size");
        // The sign bit is ignored, since -0 is not set either.
        let sign = if self.dtype.is_float() { 0x80 } else { 0 };
        last & !sign != 0 || rest.iter().any(|&byte| byte != 0)
    }
}

impl Column {
    fn is_scalar(&self) -> bool {
        self.bytes == self.dtype.size()
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
    }

    /// Whether the column's name says nothing of its role.
    fn has_no_role(&self) -> bool {
        let is_action = self.name.starts_with("act") || self.name == "a";
        !(self.from_last || is_action || self.name == "reward")
    }
}

impl Layout {
    pub fn has(&self, ending: Ending) -> bool {
        self.flags.iter().any(|flag| flag.ending == ending)
    }

    /// Refuses a record from which the buffer could give wrong targets.
    pub fn check_roles(&self, config: &ReplayConfig) -> Result<(), ReplayError> {
        let refuse =
            |problem: String| mismatch(format!("{problem}; the record is {}", self.describe()));
        let find = |test: &dyn Fn(&Column) -> bool| self.columns.iter().find(|column| test(column));
        if let Some(Column { name, .. }) = find(&|it| it.name == "terminated" && !it.is_scalar()) {
            return refuse(format!("`{name}` must be one flag, since a step has one discount"));
        }
        if !config.follows_episodes() {
            return Ok(());
        }
        let may_end_episodes = |it: &Column| match Ending::named(&it.name) {
            Some(_) => !it.is_scalar(),
            None => {
                let is_flag = it.dtype == DType::Bool && it.is_scalar();
                is_flag && it.has_no_role() && !self.has(Ending::Truncated)
            }
        };
        if let Some(Column { name, .. }) = find(&may_end_episodes) {
            return refuse(format!(
                "windows would run across an episode's end if `{name}` marks one; make it one flag \
                 named `truncated`, or add such a field beside it"
            ));
        }
        match find(&|it| config.n_step.is_some() && self.may_be_a_successor(it)) {
            Some(Column { name, .. }) => refuse(format!(
                "`n_step` takes only fields named `next_...` from a window's last step; if `{name}` \
                 is what follows a step, name it so, and if not, give it a plainer name and add \
                 the `next_...` field"
            )),
            None => Ok(()),
        }
    }

    fn may_be_a_successor(&self, column: &Column) -> bool {
        let name = column.name.to_lowercase();
        let mut earlier = self.columns.iter().take_while(|other| other.name != column.name);
        let is_named =
            |stem: &str| self.columns.iter().any(|it| it.name == stem && it.is_like(column));
        let marked =
            ["2", "_prime", "_tp1", "_new", "_"].iter().filter_map(|end| name.strip_suffix(end));
        let mut stems = marked.chain(name.strip_prefix("new_"));
        let has_successor = |stem: &str| self.columns.iter().any(|it| it.name.starts_with(stem));

        let looks_like_one = name.contains("next")
            || (stems.any(is_named) && !has_successor(&format!("next_{}", column.name)));
        let is_the_only_candidate = !has_successor("next_")
            && earlier.any(|other| other.has_no_role() && other.is_like(column));
        column.has_no_role() && (looks_like_one || is_the_only_candidate)
    }
}
