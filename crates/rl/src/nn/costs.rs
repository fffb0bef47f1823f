//! What makes a network large, so that a refusal names the setting that is to blame.

use super::plan::{Step, WIDEST_LAYER};
use super::{BodySpec, Part, Plan};
use crate::SettingError;

const MOST_LAYERS: usize = 64;
/// The most values that a network may compute for one batch.
const MOST_VALUES: f64 = (1 << 30) as f64;

#[derive(Clone, Copy, PartialEq)]
enum Cause<'a> {
    Rows,
    Observations,
    Actions,
    /// The list of layers with this key in `network`.
    Layers(&'a str),
}

/// An amount, divided by what causes it.
#[derive(Default)]
struct Shares<'a>(Vec<(Cause<'a>, f64)>);

impl<'a> Shares<'a> {
    fn add(&mut self, cause: Cause<'a>, amount: f64) {
        match self.0.iter_mut().find(|share| share.0 == cause) {
            Some(share) => share.1 += amount,
            None => self.0.push((cause, amount)),
        }
    }

    fn total(&self) -> f64 {
        self.0.iter().map(|share| share.1).sum()
    }

    fn largest(&self) -> Cause<'a> {
        let largest = self.0.iter().max_by(|one, other| one.1.total_cmp(&other.1));
        largest.map_or(Cause::Observations, |share| share.0)
    }
}

/// Refuses a list with too many layers, and a layer that is too wide.
pub(super) fn check_limits(plan: &Plan) -> Result<(), SettingError> {
    let lists = plan.parts.iter().map(|part| &part.steps).chain([&plan.steps]);
    for list in lists.flat_map(|steps| steps.chunk_by(|a, b| a.entry.list == b.entry.list)) {
        if list.len() > MOST_LAYERS {
            let problem = format!("has {} layers, but {MOST_LAYERS} is the most", list.len());
            return Err(SettingError::new(&list[0].entry.list, problem));
        }
        for Step { entry, .. } in list {
            SettingError::check(&entry.key, entry.layer.width().unwrap_or(1), 1..=WIDEST_LAYER)?;
        }
    }
    Ok(())
}

/// Refuses a network that is too large for a batch of `rows`, whose number the setting `rows_key`
/// decides. The inputs of `spec` are the observation's parts, followed by the action. The network's
/// bytes are counted under `memory_key`.
pub(super) fn check_costs(
    plan: &Plan,
    spec: &BodySpec,
    rows: usize,
    rows_key: &str,
    memory_key: &str,
) -> Result<(), SettingError> {
    let observations = spec.parts.last().map_or(0, Part::end);
    let actions = spec.inputs - observations;
    let mut weights = Shares::default();
    let mut values = Shares::default();
    values.add(Cause::Observations, observations as f64);
    values.add(Cause::Actions, actions as f64);
    for step in plan.all_steps() {
        let list = Cause::Layers(&step.entry.list);
        // No layer is this wide, so these weights are the fault of what feeds the layer.
        let is_fed_too_much = plan.features > WIDEST_LAYER && step.input == [plan.features];
        let cause = match plan.parts.first() {
            _ if !is_fed_too_much => list,
            _ if 2 * actions > plan.features => Cause::Actions,
            Some(part) => Cause::Layers(&part.steps[0].entry.list),
            None => Cause::Observations,
        };
        weights.add(cause, step.size.weights);
        values.add(list, step.size.values);
    }

    let describe = |cause| match cause {
        Cause::Rows => (rows_key.to_owned(), format!("gives the networks {rows} rows at once")),
        Cause::Observations => {
            ("env".into(), format!("has observations of {observations} features"))
        }
        Cause::Actions => ("env".into(), format!("has {actions} actions")),
        Cause::Layers(list) => (format!("network.{list}"), "is too large".to_owned()),
    };
    let per_row = values.total();
    let refusal = |cause, need: &str| {
        let (key, found) = describe(cause);
        let other_factor = match cause {
            Cause::Rows if per_row > WIDEST_LAYER as f64 => {
                format!(", or shrink `{}`", describe(values.largest()).0)
            }
            Cause::Rows => String::new(),
            _ if rows > WIDEST_LAYER => format!(", or lower `{rows_key}`"),
            _ => String::new(),
        };
        SettingError::new(key, format!("{found}, so the run {need}{other_factor}"))
    };

    // A batch's values are a product of two factors, and the larger factor gets the blame.
    let cause_of_values = if rows as f64 > per_row { Cause::Rows } else { values.largest() };
    let per_batch = per_row * rows as f64;
    if per_batch > MOST_VALUES {
        let need = format!(
            "needs {rows} x {per_row} values for one batch, but 2^30 is the most; ask for less"
        );
        return Err(refusal(cause_of_values, &need));
    }
    // There are up to three networks, each with a target, a gradient and Adam's two means.
    let weight_bytes = 4.0 * 15.0 * weights.total();
    let value_bytes = 4.0 * 4.0 * per_batch;
    let cause = if weight_bytes > value_bytes { weights.largest() } else { cause_of_values };
    SettingError::check_memory(memory_key, weight_bytes + value_bytes)
        .map_err(|error| refusal(cause, &error.problem))
}
