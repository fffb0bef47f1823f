//! A schedule as a config has it.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Curve, MOST_STEPS, Schedule, Step};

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
    warmup: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<Vec<Step>>,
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
        let Self { from, warmup, curve, .. } = *self;
        if *self == Self::constant(from) {
            return serializer.serialize_f64(from);
        }
        let end = self.is_one_curve().then_some(self.steps[0]);
        let fields = ScheduleFields {
            from,
            to: end.map(|end| end.to),
            over: end.map(|end| end.at),
            curve: curve.filter(|&curve| end.is_none() || curve != Curve::Linear),
            warmup: (warmup != 0.0).then_some(warmup),
            steps: end.is_none().then(|| self.steps().into()),
        };
        fields.serialize(serializer)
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
        let ScheduleFields { from, to, over, curve, warmup, steps } =
            ScheduleFields::deserialize(MapAccessDeserializer::new(map))?;
        let schedule = match (to, steps) {
            (Some(to), None) => {
                Schedule::along(curve.unwrap_or(Curve::Linear), from, to).over(over.unwrap_or(1.0))
            }
            (None, None) if warmup.is_some() && over.is_none() && curve.is_none() => from.into(),
            (None, None) => return Err(Error::missing_field("to")),
            (_, Some(steps)) if steps.len() > MOST_STEPS => {
                let count = steps.len();
                return Err(Error::custom(format!(
                    "it has {count} steps, but {MOST_STEPS} is the most"
                )));
            }
            (None, Some(steps)) if over.is_none() => match steps.is_empty() {
                true => from.into(),
                false => Schedule::new(from, curve, &steps),
            },
            _ => {
                let problem = "a schedule with `steps` has no `to` or `over` of its own";
                return Err(Error::custom(problem));
            }
        };
        Ok(schedule.with_warmup(warmup.unwrap_or(0.0)))
    }
}
