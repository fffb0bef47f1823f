//! The least and the greatest word that each step of a task can give.

use crate::code::{Argument, CUBE_THREADS, Id, Kind, Operator, Step};
use crate::task::{FIRST_ITERATION, Task};

/// The words from `least` to `most`, with both ends. A flag is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range {
    pub least: u32,
    pub most: u32,
}

impl Range {
    const ANY: Self = Self { least: 0, most: u32::MAX };
    /// The numbers of the threads of a cube.
    pub const UNITS: Self = Self { least: 0, most: CUBE_THREADS as u32 - 1 };

    pub fn only(word: u32) -> Self {
        Self { least: word, most: word }
    }

    /// The words below `count`.
    pub fn below(count: usize) -> Self {
        Self { least: 0, most: count.saturating_sub(1) as u32 }
    }

    /// The `index`th of consecutive parts that have `len` words each.
    pub fn part(index: usize, len: usize) -> Self {
        Self { least: (index * len) as u32, most: (index * len + len - 1) as u32 }
    }

    pub fn contains(self, other: Self) -> bool {
        self.least <= other.least && other.most <= self.most
    }

    /// The only word, if there is only one.
    pub fn word(self) -> Option<u32> {
        (self.least == self.most).then_some(self.least)
    }

    pub fn union(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    /// The numbers from `least` to `most` after they have wrapped around to 32 bits.
    fn wrapped(least: i128, most: i128) -> Self {
        match least >> 32 == most >> 32 {
            true => Self { least: least as u32, most: most as u32 },
            false => Self::ANY,
        }
    }

    fn flag(is_always: bool, is_never: bool) -> Self {
        Self { least: is_always.into(), most: (!is_never).into() }
    }

    /// The range of `operator` on words or flags of the ranges `self` and `other`.
    pub fn combine(self, operator: Operator, other: Self) -> Self {
        let [low, high, other_low, other_high] =
            [self.least, self.most, other.least, other.most].map(i128::from);
        let exactly = |word: fn(u32, u32) -> u32| {
            self.word().zip(other.word()).map(|(x, y)| Self::only(word(x, y)))
        };
        match operator {
            Operator::Add => Self::wrapped(low + other_low, high + other_high),
            Operator::Sub => Self::wrapped(low - other_high, high - other_low),
            Operator::Mul => Self::wrapped(low * other_low, high * other_high),
            Operator::Div | Operator::Rem if other_low == 0 => Self::ANY,
            Operator::Div => Self::wrapped(low / other_high, high / other_low),
            Operator::Rem if other_low == other_high && low / other_low == high / other_low => {
                Self::wrapped(low % other_low, high % other_low)
            }
            Operator::Rem => Self::wrapped(0, high.min(other_high - 1)),
            Operator::Shl | Operator::Shr if other_high > 31 => Self::ANY,
            Operator::Shl => Self::wrapped(low << other_low, high << other_high),
            Operator::Shr => Self::wrapped(low >> other_high, high >> other_low),
            Operator::BitAnd => {
                exactly(|x, y| x & y).unwrap_or(Self::wrapped(0, high.min(other_high)))
            }
            Operator::BitOr => exactly(|x, y| x | y).unwrap_or(Self::ANY),
            Operator::BitXor => exactly(|x, y| x ^ y).unwrap_or(Self::ANY),
            Operator::Less => Self::flag(high < other_low, low >= other_high),
            Operator::LessEqual => Self::flag(high <= other_low, low > other_high),
            Operator::Equal => Self::flag(
                low == other_high && high == other_low,
                high < other_low || other_high < low,
            ),
        }
    }
}

/// What is known about a launch of a task.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub cubes: Range,
    pub units: Range,
    /// The length of each loop that the launch is in, from the outermost loop on.
    pub loops: &'a [usize],
}

/// The range of each step of `task`. An offset counts from the start of its slot. A load or a store
/// gets the range of its index, and an `If` gets the range of its flag.
pub(crate) fn ranges(task: &Task, setting: Setting) -> Vec<Range> {
    let steps = &task.code.steps;
    let mut results = Vec::with_capacity(steps.len());
    // `known` differs from `results` inside an `If`, whose flag narrows what it compares.
    let mut known: Vec<Range> = Vec::with_capacity(steps.len());
    let mut open_blocks: Vec<Vec<(Id, Range)>> = Vec::new();
    for &(step, kind) in steps {
        let value = match step {
            _ if kind == Kind::Float => Range::ANY,
            Step::Literal(word) => Range::only(word),
            Step::Argument(at) => match task.arguments[at] {
                Argument::Size(words) | Argument::Offset { words, .. } => Range::only(words),
                Argument::Data(_) => Range::ANY,
            },
            Step::Parameter(at) => Range::below(setting.loops[at - FIRST_ITERATION]),
            Step::Cube => setting.cubes,
            Step::Unit => setting.units,
            // Most steps compute with data, and skipping their arithmetic saves time.
            Step::Combine(_, x, y) if known[x] == Range::ANY && known[y] == Range::ANY => {
                Range::ANY
            }
            Step::Combine(operator, x, y) if steps[x].1 != Kind::Float => {
                known[x].combine(operator, known[y])
            }
            Step::Select(flag, x, y) => match known[flag].word() {
                Some(0) => known[y],
                Some(_) => known[x],
                // This is a minimum.
                None if steps[flag].0 == Step::Combine(Operator::Less, x, y) => {
                    Range { most: known[x].most.min(known[y].most), ..known[x].union(known[y]) }
                }
                None => known[x].union(known[y]),
            },
            Step::If(flag) => {
                let mut replaced = Vec::new();
                narrow(steps, flag, &mut known, &mut replaced);
                open_blocks.push(replaced);
                Range::ANY
            }
            Step::Repeat(count) => {
                open_blocks.push(Vec::new());
                Range::below(known[count].most as usize)
            }
            Step::End => {
                let replaced = open_blocks.pop().expect("a block is open");
                replaced.into_iter().rev().for_each(|(id, range)| known[id] = range);
                Range::ANY
            }
            _ => Range::ANY,
        };
        results.push(match step {
            Step::Load(_, id) | Step::Store(_, id, _) | Step::If(id) => known[id],
            _ => value,
        });
        known.push(value);
    }
    results
}

/// Narrows the `known` ranges to what they are while `flag` is set, and adds the old ranges to
/// `replaced`.
fn narrow(steps: &[(Step, Kind)], flag: Id, known: &mut [Range], replaced: &mut Vec<(Id, Range)>) {
    match steps[flag].0 {
        Step::Combine(Operator::BitAnd, x, y) => {
            narrow(steps, x, known, replaced);
            narrow(steps, y, known, replaced);
        }
        Step::Combine(Operator::Less, x, y) if steps[x].1 == Kind::Word => {
            let Range { least, most } = known[x];
            replaced.push((x, known[x]));
            known[x].most = most.min(known[y].most.saturating_sub(1)).max(least);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_of_an_operator_holds_every_result_and_is_exact_for_single_words() {
        type Reference = fn(u32, u32) -> Option<u32>;
        let operators: [(Operator, Reference); 13] = [
            (Operator::Add, |x, y| Some(x.wrapping_add(y))),
            (Operator::Sub, |x, y| Some(x.wrapping_sub(y))),
            (Operator::Mul, |x, y| Some(x.wrapping_mul(y))),
            (Operator::Div, u32::checked_div),
            (Operator::Rem, u32::checked_rem),
            (Operator::Shl, u32::checked_shl),
            (Operator::Shr, u32::checked_shr),
            (Operator::BitAnd, |x, y| Some(x & y)),
            (Operator::BitOr, |x, y| Some(x | y)),
            (Operator::BitXor, |x, y| Some(x ^ y)),
            (Operator::Less, |x, y| Some((x < y).into())),
            (Operator::LessEqual, |x, y| Some((x <= y).into())),
            (Operator::Equal, |x, y| Some((x == y).into())),
        ];
        let starts = [0, 1, 2, 5, 29, 65_534, (1 << 31) - 2, u32::MAX - 4];
        let all = starts.map(|least| [0, 1, 4].map(|more| Range { least, most: least + more }));
        let all = all.as_flattened();
        for (operator, reference) in operators {
            for (&left, &right) in all.iter().flat_map(|x| all.iter().map(move |y| (x, y))) {
                let range = left.combine(operator, right);
                let row = |x| (right.least..=right.most).filter_map(move |y| reference(x, y));
                for result in (left.least..=left.most).flat_map(row) {
                    let case = format!("{operator:?} of {left:?} and {right:?}");
                    assert!((range.least..=range.most).contains(&result), "{case}");
                    if left.word().and(right.word()).is_some() {
                        assert_eq!(range.word(), Some(result), "{case}");
                    }
                }
            }
        }
    }
}
