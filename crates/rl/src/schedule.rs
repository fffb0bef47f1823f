use std::borrow::Cow;
use std::fmt;

use keyfold_array::Array;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::SettingError;

/// A setting that is constant or changes linearly over a run.
///
/// In a config it is a number, or `{ from: 2.5e-4, to: 0 }`. With `over: 0.5` it gets there
/// half-way.
///
/// ```
/// # use keyfold_rl::Schedule;
/// let epsilon = Schedule::linear(1.0, 0.5).over(0.5);
/// assert_eq!([0.0, 0.25, 0.9].map(|progress| epsilon.at(progress)), [1.0, 0.75, 0.5]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule(Line);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Line {
    from: f64,
    to: f64,
    #[serde(default = "whole_run")]
    over: f64,
}

fn whole_run() -> f64 {
    1.0
}

impl Schedule {
    /// Always `value`.
    pub fn constant(value: f64) -> Self {
        Self::linear(value, value)
    }

    /// `from` at the start of the run and `to` at its end.
    pub fn linear(from: f64, to: f64) -> Self {
        Self(Line { from, to, over: whole_run() })
    }

    /// Reaches its last value after this share of the run, and stays there.
    #[must_use]
    pub fn over(self, share: f64) -> Self {
        Self(Line { over: share, ..self.0 })
    }

    /// The value when this share of the run is done. It never passes either end.
    pub fn at(&self, progress: f64) -> f64 {
        let Line { from, to, over } = self.0;
        if progress >= over { to } else { from + (to - from) * (progress / over).max(0.0) }
    }

    /// As [`Self::at`], for compiled code, where `progress` is an `f32` scalar.
    pub fn trace(&self, progress: &Array) -> Array {
        let Line { from, to, over } = self.0;
        if from == to || over == 0.0 {
            return progress.full_like(to);
        }
        let share = (progress / over).clip(0, 1);
        from * (1 - &share) + to * share
    }

    /// Refuses values outside `range`, and an `over` that is no share of the run.
    pub fn check(
        &self,
        key: &str,
        range: std::ops::RangeInclusive<f64>,
    ) -> Result<(), SettingError> {
        let Line { from, to, over } = self.0;
        if from.to_bits() == to.to_bits() {
            SettingError::check(key, from, range.clone())?;
        }
        SettingError::check(&format!("{key}.from"), from, range.clone())?;
        SettingError::check(&format!("{key}.to"), to, range)?;
        SettingError::check(&format!("{key}.over"), over, 0.0..=1.0)
    }
}

impl JsonSchema for Schedule {
    fn schema_name() -> Cow<'static, str> {
        "Schedule".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "number" }, generator.subschema_for::<Line>()] })
    }
}

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self == Self::constant(self.0.from) {
            true => serializer.serialize_f64(self.0.from),
            false => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScheduleVisitor)
    }
}

/// Written out, since an untagged enum would not say what is wrong inside a mapping.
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
        Line::deserialize(MapAccessDeserializer::new(map)).map(Schedule)
    }
}
