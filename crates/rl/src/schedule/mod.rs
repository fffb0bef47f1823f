//! Settings that change over a run.

mod coefficient;
mod notation;

use std::f64::consts::PI;
use std::ops::RangeInclusive;

use keyfold_array::{Array, where_};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::coefficient::Coefficient;
use crate::SettingError;

const MOST_STEPS: usize = 32;

/// A setting that is constant, or changes over a run. Times are shares of the run, from 0 to 1.
///
/// | In a config | The value |
/// | --- | --- |
/// | `0.1` | Is constant |
/// | `{ from: 1, to: 0.1 }` | Follows a straight line over the run |
/// | `{ from: 1, to: 0.1, over: 0.5 }` | Arrives half-way through the run |
/// | `{ from: 1, to: 0.1, curve: cosine }` | Follows half a cosine, or with `exponential` falls by a fixed ratio |
/// | `{ from: 1, to: 0.1, warmup: 0.05 }` | First rises from 0 to `from` |
/// | `{ from: 1, steps: [{ at: 0.5, to: 0.1 }] }` | Jumps at up to 32 steps, or with a `curve` moves from each to the next |
///
/// ```
/// # use keyfold_rl::Schedule;
/// let epsilon = Schedule::linear(1.0, 0.5).over(0.5);
/// assert_eq!([0.0, 0.25, 0.9].map(|progress| epsilon.at(progress)), [1.0, 0.75, 0.5]);
/// assert_eq!(Schedule::stepwise(1.0, &[(0.5, 0.1)]).at(0.5), 0.1);
/// assert_eq!(Schedule::constant(8.0).with_warmup(0.5).at(0.125), 2.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    from: f64,
    /// The share of the run in which the value rises from 0 to `from`.
    warmup: f64,
    /// How the value moves from one step to the next. Without a curve, it jumps.
    curve: Option<Curve>,
    /// Only the first `count` steps are in use.
    steps: [Step; MOST_STEPS],
    count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Curve {
    Linear,
    Cosine,
    Exponential,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a step such as `{ at: 0.5, to: 1e-4 }`")]
struct Step {
    at: f64,
    to: f64,
}

/// The part of a schedule between two of its steps.
#[derive(Clone, Copy)]
struct Segment {
    start: Step,
    end: Step,
    curve: Option<Curve>,
}

impl Segment {
    fn at(&self, progress: f64) -> f64 {
        let (from, to) = (self.start.to, self.end.to);
        let share = ((progress - self.start.at) / (self.end.at - self.start.at)).max(0.0);
        match self.curve {
            None => from,
            Some(Curve::Linear) => from + (to - from) * share,
            Some(Curve::Cosine) => from + (to - from) * (0.5 - 0.5 * libm::cos(PI * share)),
            Some(Curve::Exponential) => from * libm::exp(libm::log(to / from) * share),
        }
    }

    /// Whether [`Self::trace`] already gives the segment's last value beyond its end.
    fn is_smooth(&self) -> bool {
        matches!(self.curve, Some(Curve::Linear | Curve::Cosine)) && self.end.at > self.start.at
    }

    fn trace(&self, progress: &Array) -> Array {
        let (from, to) = (self.start.to, self.end.to);
        let length = self.end.at - self.start.at;
        let Some(curve) = self.curve.filter(|_| from != to && length > 0.0) else {
            return progress.full_like(from);
        };
        let elapsed = if self.start.at > 0.0 { progress - self.start.at } else { progress.clone() };
        let share = (elapsed / length).clip(0, 1);
        let between = |share: Array| from * (1 - &share) + to * share;
        match curve {
            Curve::Linear => between(share),
            Curve::Cosine => between(0.5 - 0.5 * (PI * share).cos()),
            Curve::Exponential => from * (libm::log(to / from) * share).exp(),
        }
    }
}

impl Schedule {
    #[track_caller]
    fn new(from: f64, curve: Option<Curve>, steps: &[Step]) -> Self {
        assert!(steps.len() <= MOST_STEPS, "a schedule has at most {MOST_STEPS} steps");
        let padded = std::array::from_fn(|at| steps.get(at).copied().unwrap_or_default());
        Self { from, warmup: 0.0, curve, steps: padded, count: steps.len() }
    }

    fn along(curve: Curve, from: f64, to: f64) -> Self {
        Self::new(from, Some(curve), &[Step { at: 1.0, to }])
    }

    /// Always `value`.
    pub fn constant(value: f64) -> Self {
        Self::linear(value, value)
    }

    /// `from` at the start of the run and `to` at its end.
    pub fn linear(from: f64, to: f64) -> Self {
        Self::along(Curve::Linear, from, to)
    }

    /// As [`Self::linear`], along half a cosine, which is level at both ends.
    pub fn cosine(from: f64, to: f64) -> Self {
        Self::along(Curve::Cosine, from, to)
    }

    /// As [`Self::linear`], but the value changes by the same ratio in equal times. `from` and `to`
    /// must have the same sign, and neither may be 0.
    pub fn exponential(from: f64, to: f64) -> Self {
        Self::along(Curve::Exponential, from, to)
    }

    /// Starts at `from`. Each of `steps` is a share of the run, and the value from there on. Panics
    /// if there are more than 32 steps.
    #[track_caller]
    pub fn stepwise(from: f64, steps: &[(f64, f64)]) -> Self {
        Self::new(from, None, &Vec::from_iter(steps.iter().map(|&(at, to)| Step { at, to })))
    }

    /// Makes the schedule reach its last value after this share of the run. A stepwise schedule is
    /// unchanged.
    #[must_use]
    pub fn over(mut self, share: f64) -> Self {
        if self.is_one_curve() {
            self.steps[0].at = share;
        }
        self
    }

    /// Makes the value first rise from 0 in a straight line, over this share of the run.
    #[must_use]
    pub fn with_warmup(self, share: f64) -> Self {
        Self { warmup: share, ..self }
    }

    fn steps(&self) -> &[Step] {
        &self.steps[..self.count]
    }

    fn is_one_curve(&self) -> bool {
        self.curve.is_some() && self.count == 1
    }

    fn last_value(&self) -> f64 {
        self.steps().last().map_or(self.from, |step| step.to)
    }

    fn segments(&self) -> Vec<Segment> {
        let first = Step { at: self.warmup, to: self.from };
        let warmup = Segment { start: Step::default(), end: first, curve: Some(Curve::Linear) };
        let starts = [first].into_iter().chain(self.steps().iter().copied());
        let curve = self.curve;
        let rest = starts.zip(self.steps()).map(|(start, &end)| Segment { start, end, curve });
        (self.warmup > 0.0).then_some(warmup).into_iter().chain(rest).collect()
    }

    /// The value, if it never changes.
    pub fn as_constant(&self) -> Option<f64> {
        let is_level = self.steps().iter().all(|step| step.to == self.from);
        (is_level && self.warmup == 0.0).then_some(self.from)
    }

    /// The value when this share of the run is done. It never passes either end.
    pub fn at(&self, progress: f64) -> f64 {
        let current = self.segments().into_iter().find(|segment| progress < segment.end.at);
        current.map_or(self.last_value(), |segment| segment.at(progress))
    }

    /// As [`Self::at`], for compiled code, where `progress` is an `f32` scalar.
    pub fn trace(&self, progress: &Array) -> Array {
        let mut segments = self.segments();
        let at_the_end = match segments.pop_if(|last| last.is_smooth()) {
            Some(last) => last.trace(progress),
            None => progress.full_like(self.last_value()),
        };
        segments.iter().rfold(at_the_end, |later, segment| {
            where_(progress.less(segment.end.at), segment.trace(progress), later)
        })
    }

    /// As [`Self::trace`], but a schedule that never changes stays a Rust number.
    pub fn coefficient(&self, progress: &Array) -> Coefficient {
        self.as_constant().map_or_else(|| self.trace(progress).into(), Coefficient::from)
    }

    /// Refuses values outside `range`, and shares of the run that are outside 0 to 1 or out of
    /// order.
    pub fn check(&self, key: &str, range: RangeInclusive<f64>) -> Result<(), SettingError> {
        if self.steps().iter().all(|step| step.to.to_bits() == self.from.to_bits()) {
            SettingError::check(key, self.from, range.clone())?;
        }
        SettingError::check(&format!("{key}.from"), self.from, range.clone())?;
        SettingError::check(&format!("{key}.warmup"), self.warmup, 0.0..=1.0)?;
        if self.warmup > 0.0 && !range.contains(&0.0) {
            let problem = "starts the value at 0, which this setting cannot be; leave it out";
            return Err(SettingError::new(format!("{key}.warmup"), problem));
        }
        let mut earliest = self.warmup;
        for (number, step) in self.steps().iter().enumerate() {
            let [at_key, to_key] = match self.is_one_curve() {
                true => ["over", "to"].map(|name| format!("{key}.{name}")),
                false => ["at", "to"].map(|name| format!("{key}.steps.{number}.{name}")),
            };
            SettingError::check(&to_key, step.to, range.clone())?;
            SettingError::check(&at_key, step.at, earliest..=1.0)?;
            let ratio = step.to / self.from;
            if self.curve == Some(Curve::Exponential) && !(ratio.is_normal() && ratio > 0.0) {
                let problem = format!(
                    "is {}, but an exponential curve from {} can neither reach 0 nor cross it; \
                     give two values of the same sign, such as 1e-3 and 1e-6",
                    step.to, self.from
                );
                return Err(SettingError::new(&to_key, problem));
            }
            earliest = step.at;
        }
        Ok(())
    }
}

impl From<f64> for Schedule {
    fn from(value: f64) -> Self {
        Self::constant(value)
    }
}
