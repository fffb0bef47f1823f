//! Starting a run from what another has learnt.

use keyfold_array::{Array, DType, Tree, tree};

use crate::{Algorithm, Fault, Policy, Saved, Snapshot};

/// A policy does not say how many observations its statistics are of. They count as this many.
const ASSUMED_COUNT: f64 = 1e5;

/// Whether the part of a state with this name is taken over.
pub(crate) fn is_learnt(name: &str) -> bool {
    name.split('.').any(|part| ["params", "targets", "moments"].contains(&part))
}

/// Changes `state` so that its policy is `given`.
pub(crate) fn transplant<A: Algorithm>(
    algorithm: &A,
    state: &mut A::State,
    given: &Policy,
) -> Result<(), Fault> {
    let own = algorithm.policy(state);
    let given =
        &Policy::new(given.encoder.clone(), given.actor.clone().converted_to(own.actor.output));
    check_alike(&own, given)?;
    let mut snapshot = Snapshot::default();
    state.save_in(&mut snapshot, "state");

    // Only the algorithm knows where in its state the actor is. So each array there is filled with
    // its own number, and the policy then shows which it is made of.
    let floats: Vec<String> = snapshot.names(DType::F32).filter(|name| is_learnt(name)).collect();
    let mut numbered = snapshot.clone();
    for (number, name) in floats.iter().enumerate() {
        let shape = snapshot.shape(name).unwrap_or_default();
        Array::full(shape, number as f32).save_in(&mut numbered, name);
    }
    state.restore_from(&numbered, "state")?;
    let numbers = tree::leaves(&algorithm.policy(state).actor);
    for (number, values) in numbers.iter().zip(tree::leaves(&given.actor)) {
        let name = floats.get(number.as_slice::<f32>()[0] as usize);
        let name = name.ok_or("the algorithm's actor is under no field named `params`")?;
        let target = name.replacen(".params.", ".targets.", 1);
        for name in [name, &target].into_iter().filter(|name| floats.contains(name)) {
            values.save_in(&mut snapshot, name);
        }
    }

    let doubles: Vec<String> = snapshot.names(DType::F64).collect();
    for (at, standardizer) in given.encoder.standardizers.iter().enumerate() {
        let moments = doubles.iter().find(|name| name.ends_with(&format!(".moments.{at}.mean")));
        let moments = moments.and_then(|name| name.strip_suffix(".mean"));
        let moments = moments.ok_or("the algorithm's state has no field named `moments`")?;
        standardizer.moments(ASSUMED_COUNT).save_in(&mut snapshot, moments);
    }
    state.restore_from(&snapshot, "state")
}

fn check_alike(own: &Policy, given: &Policy) -> Result<(), Fault> {
    let (ours, theirs) = (&own.actor, &given.actor);
    if own.encoder.encoding != given.encoder.encoding {
        return Err("it is for other observations".into());
    }
    if own.encoder.standardizers.len() != given.encoder.standardizers.len() {
        let is_normalized = !given.encoder.standardizers.is_empty();
        return Err(format!("`normalize.observations` must be {is_normalized}").into());
    }
    if ours.output != theirs.output {
        return Err(format!("its outputs are {:?}, not {:?}", theirs.output, ours.output).into());
    }
    let [wanted, found] = [ours, theirs].map(|actor| {
        let describe = |(name, leaf): (String, Array)| format!("`{name}` of {:?}", leaf.shape());
        tree::named_leaves(actor)
            .into_iter()
            .map(describe)
            .chain(["no more".into()])
            .collect::<Vec<_>>()
    });
    if let Some((wanted, found)) = wanted.iter().zip(&found).find(|pair| pair.0 != pair.1) {
        return Err(format!("it has {found}, where this network has {wanted}").into());
    }
    match ours.network.same_structure(&theirs.network) {
        true => Ok(()),
        false => Err("its network has another activation, stride or kind".into()),
    }
}
