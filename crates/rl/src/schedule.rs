use std::borrow::Cow;
use std::f64::consts::PI;
use std::fmt;

use keyfold_array::{Array, where_};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::SettingError;

const MOST_STEPS: usize = 16;

/// A setting that is constant, or changes over a run.
///
/// In a config it is a number, or `{ from: 2.5e-4, to: 0 }`. With `over: 0.5` it arrives half-way
/// through the run, and with `curve: cosine` it follows half a cosine. A schedule that changes in
/// up to 16 steps is `{ from: 1e-3, steps: [{ at: 0.5, to: 1e-4 }] }`.
///
/// ```
/// # use keyfold_rl::Schedule;
/// let epsilon = Schedule::linear(1.0, 0.5).over(0.5);
/// assert_eq!([0.0, 0.25, 0.9].map(|progress| epsilon.at(progress)), [1.0, 0.75, 0.5]);
/// assert_eq!(Schedule::stepwise(1.0, &[(0.5, 0.1)]).at(0.5), 0.1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    from: f64,
    to: f64,
    over: f64,
    curve: Curve,
    /// If `count` is above 0, the first `count` steps take the place of the three fields above.
    steps: [Step; MOST_STEPS],
    count: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Curve {
    #[default]
    Linear,
    Cosine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a step such as `{ at: 0.5, to: 1e-4 }`")]
struct Step {
    at: f64,
    to: f64,
}

/// A schedule as a config has it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ScheduleFields {
    from: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    over: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    curve: Option<Curve>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<Vec<Step>>,
}

impl Schedule {
    /// Always `value`.
    pub fn constant(value: f64) -> Self {
        Self::linear(value, value)
    }

    /// `from` at the start of the run and `to` at its end.
    pub fn linear(from: f64, to: f64) -> Self {
        Self { from, to, over: 1.0, curve: Curve::Linear, steps: Default::default(), count: 0 }
    }

    /// As [`Self::linear`], along half a cosine, which is level at both ends.
    pub fn cosine(from: f64, to: f64) -> Self {
        Self { curve: Curve::Cosine, ..Self::linear(from, to) }
    }

    /// Starts at `from`. Each of `steps` is a share of the run, and the value from there on. Panics
    /// if there are more than 16 steps.
    #[track_caller]
    pub fn stepwise(from: f64, steps: &[(f64, f64)]) -> Self {
        assert!(steps.len() <= MOST_STEPS, "Schedule::stepwise: {MOST_STEPS} steps are the most");
        let step = |at| steps.get(at).map_or_else(Step::default, |&(at, to)| Step { at, to });
        Self { steps: std::array::from_fn(step), count: steps.len(), ..Self::constant(from) }
    }

    /// Makes the schedule reach its last value after this share of the run. A stepwise schedule is
    /// unchanged.
    #[must_use]
    pub fn over(self, share: f64) -> Self {
        Self { over: share, ..self }
    }

    fn steps(&self) -> &[Step] {
        &self.steps[..self.count]
    }

    /// The value when this share of the run is done. It never passes either end.
    pub fn at(&self, progress: f64) -> f64 {
        let Self { from, to, over, .. } = *self;
        let share = match self.curve {
            Curve::Linear => (progress / over).max(0.0),
            Curve::Cosine => 0.5 - 0.5 * libm::cos(PI * (progress / over).max(0.0)),
        };
        let value = if progress >= over { to } else { from + (to - from) * share };
        self.steps().iter().rfind(|step| progress >= step.at).map_or(value, |step| step.to)
    }

    /// As [`Self::at`], for compiled code, where `progress` is an `f32` scalar.
    pub fn trace(&self, progress: &Array) -> Array {
        let Self { from, to, over, .. } = *self;
        if from == to || over == 0.0 {
            let step = |value, step: &Step| where_(progress.less(step.at), value, step.to);
            return self.steps().iter().fold(progress.full_like(to), step);
        }
        let share = (progress / over).clip(0, 1);
        let share =
            if self.curve == Curve::Cosine { 0.5 - 0.5 * (PI * share).cos() } else { share };
        from * (1 - &share) + to * share
    }

    /// Refuses values outside `range`, and shares of the run that are outside 0 to 1 or out of
    /// order.
    pub fn check(
        &self,
        key: &str,
        range: std::ops::RangeInclusive<f64>,
    ) -> Result<(), SettingError> {
        let Self { from, to, over, .. } = *self;
        if from.to_bits() == to.to_bits() && self.count == 0 {
            SettingError::check(key, from, range.clone())?;
        }
        SettingError::check(&format!("{key}.from"), from, range.clone())?;
        SettingError::check(&format!("{key}.to"), to, range.clone())?;
        let mut earliest = 0.0;
        for (number, step) in self.steps().iter().enumerate() {
            SettingError::check(&format!("{key}.steps.{number}.at"), step.at, earliest..=1.0)?;
            SettingError::check(&format!("{key}.steps.{number}.to"), step.to, range.clone())?;
            earliest = step.at;
        }
        SettingError::check(&format!("{key}.over"), over, 0.0..=1.0)
    }
}

impl JsonSchema for Schedule {
    fn schema_name() -> Cow<'static, str> {
        "Schedule".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "number" }, generator.subschema_for::<ScheduleFields>()] })
    }
}

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { from, to, over, curve, .. } = *self;
        let is_smooth = self.count == 0;
        if *self == Self::constant(from) {
            return serializer.serialize_f64(from);
        }
        let [to, over] = [to, over].map(|it| is_smooth.then_some(it));
        let curve = (curve != Curve::Linear).then_some(curve);
        let steps = (!is_smooth).then(|| self.steps().into());
        ScheduleFields { from, to, over, curve, steps }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScheduleVisitor)
    }
}

/// This visitor is written by hand, since an untagged enum would not say what is wrong inside a
/// mapping.
struct ScheduleVisitor;

impl<'de> Visitor<'de> for ScheduleVisitor {
    type Value = Schedule;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, or a schedule such as `{ from: 2.5e-4, to: 0 }`")
    }

    fn visit_f64<E>(self, value: f64) -> Result<Schedule, E> {
        Ok(Schedule::constant(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Schedule, E> {
        Ok(Schedule::constant(value as f64))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Schedule, E> {
        Ok(Schedule::constant(value as f64))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Schedule, A::Error> {
        match ScheduleFields::deserialize(MapAccessDeserializer::new(map))? {
            ScheduleFields { from, to: Some(to), over, curve, steps: None } => {
                let line = Schedule::linear(from, to).over(over.unwrap_or(1.0));
                Ok(Schedule { curve: curve.unwrap_or_default(), ..line })
            }
            ScheduleFields { steps: None, .. } => Err(Error::missing_field("to")),
            ScheduleFields { steps: Some(steps), .. } if steps.len() > MOST_STEPS => {
                Err(Error::custom(format!(
                    "it has {} steps, but {MOST_STEPS} is the most",
                    steps.len()
                )))
            }
            ScheduleFields { from, to: None, over: None, curve: None, steps: Some(steps) } => {
                Ok(Schedule::stepwise(from, &Vec::from_iter(steps.iter().map(|it| (it.at, it.to)))))
            }
            _ => Err(Error::custom(
                "a schedule with `steps` has no `to`, `over` or `curve` of its own",
            )),
        }
    }
}
