//! What makes a network large, so that a refusal names the setting that is to blame.

use super::config::WIDEST_LAYER;
use super::{BodySpec, NetworkConfig, Part};
use crate::SettingError;

/// The most values that a network may compute for one batch.
const MOST_VALUES: f64 = (1 << 30) as f64;

#[derive(Clone, Copy)]
enum Cause {
    Rows,
    Observations,
    Actions,
    Conv,
    Dense,
    Gru,
}

/// An amount, divided by what causes it.
struct Shares(Vec<(Cause, f64)>);

impl Shares {
    fn total(&self) -> f64 {
        self.0.iter().map(|share| share.1).sum()
    }

    fn largest(&self) -> Cause {
        let largest = self.0.iter().max_by(|one, other| one.1.total_cmp(&other.1));
        largest.expect("every amount has shares").0
    }
}

/// The sizes of one network.
pub(super) struct Costs {
    observation_features: usize,
    actions: usize,
    weights: Shares,
    /// The values that it computes for one row.
    values: Shares,
}

impl Costs {
    /// The inputs of `spec` are the observation's parts, followed by the action.
    pub fn of(
        config: &NetworkConfig,
        gru: Option<usize>,
        spec: &BodySpec,
    ) -> Result<Self, SettingError> {
        let body = config.size(spec)?;
        let without_dense_layers =
            NetworkConfig { conv: config.conv.clone(), ..NetworkConfig::with_hidden([]) };
        let front = without_dense_layers.size(spec)?;
        let observation_features = spec.parts.last().map_or(0, Part::end);
        let actions = spec.inputs - observation_features;
        let units = gru.unwrap_or(0) as f64;

        let mut dense_weights = body.weights - front.weights;
        let mut gru_weights = 3.0 * units * (body.outputs + units);
        let mut input_weights = 0.0;
        // No layer is this wide, so the first layer's weights are the fault of what feeds it.
        if front.outputs > WIDEST_LAYER as f64 {
            let (own_weights, width) = match config.widths(spec.role).1.first() {
                Some(&width) => (&mut dense_weights, width as f64),
                None => (&mut gru_weights, 3.0 * units),
            };
            input_weights = front.outputs * width;
            *own_weights -= input_weights;
        }
        let widest_input = if 2.0 * actions as f64 > front.outputs {
            Cause::Actions
        } else if config.conv.is_empty() {
            Cause::Observations
        } else {
            Cause::Conv
        };

        let weights = Shares(vec![
            (widest_input, input_weights),
            (Cause::Conv, front.weights),
            (Cause::Dense, dense_weights),
            (Cause::Gru, gru_weights),
        ]);
        let values = Shares(vec![
            (Cause::Observations, observation_features as f64),
            (Cause::Actions, actions as f64),
            (Cause::Conv, front.values - spec.inputs as f64),
            (Cause::Dense, body.values - front.values),
            (Cause::Gru, 4.0 * units),
        ]);
        Ok(Self { observation_features, actions, weights, values })
    }

    /// Refuses a network that is too large for a batch of `rows`. `rows_key` and `dense_key` are the
    /// settings that decide the rows and the dense layers.
    pub fn check(&self, rows: usize, rows_key: &str, dense_key: &str) -> Result<(), SettingError> {
        let describe = |cause| match cause {
            Cause::Rows => (rows_key, format!("gives the networks {rows} rows at once")),
            Cause::Observations => {
                ("env", format!("has observations of {} features", self.observation_features))
            }
            Cause::Actions => ("env", format!("has {} actions", self.actions)),
            Cause::Conv => ("network.conv", "is too large".to_owned()),
            Cause::Dense => (dense_key, "is too large".to_owned()),
            Cause::Gru => ("network.gru", "is too large".to_owned()),
        };
        let per_row = self.values.total();
        // A batch's values are a product of two factors, and the larger factor gets the blame.
        let cause_of_values =
            if rows as f64 > per_row { Cause::Rows } else { self.values.largest() };
        let refusal = |cause, need: &str| {
            let (key, found) = describe(cause);
            let other_factor = match cause {
                Cause::Rows if per_row > WIDEST_LAYER as f64 => {
                    format!(", or shrink `{}`", describe(self.values.largest()).0)
                }
                Cause::Rows => String::new(),
                _ if rows > WIDEST_LAYER => format!(", or lower `{rows_key}`"),
                _ => String::new(),
            };
            SettingError::new(key, format!("{found}, so the run {need}{other_factor}"))
        };

        let values = per_row * rows as f64;
        if values > MOST_VALUES {
            let need = format!(
                "needs {rows} x {per_row} values for one batch, but 2^30 is the most; ask for less"
            );
            return Err(refusal(cause_of_values, &need));
        }
        // There are up to three networks, each with a target, a gradient and Adam's two means.
        let weight_bytes = 4.0 * 15.0 * self.weights.total();
        let value_bytes = 4.0 * 4.0 * values;
        let cause =
            if weight_bytes > value_bytes { self.weights.largest() } else { cause_of_values };
        // The bytes count under `dense_key` whatever their cause, since each key counts only once
        // and `rows_key` may have bytes of its own.
        SettingError::check_memory(dense_key, weight_bytes + value_bytes)
            .map_err(|error| refusal(cause, &error.problem))
    }
}
