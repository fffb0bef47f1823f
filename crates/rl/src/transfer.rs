//! Starting a run from what another has learnt.

use keyfold_array::{Array, DType, Tree, device_put, tree};

use crate::nn::Torso;
use crate::{Fault, Networks, Policy};

/// Replaces the leaves of `agent` that its `networks` act with by those of `policy`.
pub(crate) fn adopt_networks<T: Tree>(
    agent: &mut T,
    networks: impl Fn(&T) -> Networks,
    policy: &Policy,
) -> Result<(), Fault> {
    // Only the algorithm knows where in its agent the actor is. So each leaf gives way to its
    // number, and the networks then show which they are made of.
    let mut leaves = tree::leaves(agent);
    let numbers =
        (0..).zip(&leaves).map(|(number, leaf): (i32, _)| Array::full(leaf.shape(), number));
    let numbered = networks(&tree::with_leaves(agent, numbers));
    let numbers = tree::leaves(&(numbered.shared, numbered.actor));
    for (number, values) in numbers.iter().zip(tree::leaves(&policy.acting_networks())) {
        let numbers = if number.dtype() == DType::I32 { number.as_slice::<i32>() } else { &[] };
        let leaf = numbers.first().and_then(|&number| leaves.get_mut(number as usize));
        let leaf =
            leaf.ok_or("the algorithm learns more than a policy keeps; name a run's folder")?;
        *leaf = device_put(&values, leaf.device());
    }
    *agent = tree::with_leaves(agent, leaves);
    Ok(())
}

/// Refuses a `given` policy whose parts could not take the place of those of `own`.
pub(crate) fn check_alike(own: &Policy, given: &Policy) -> Result<(), Fault> {
    let (ours, theirs) = (&own.actor, &given.actor);
    if own.encoder.encoding != given.encoder.encoding {
        return Err("it is for other observations".into());
    }
    if own.encoder.image_standardizers.len() != given.encoder.image_standardizers.len() {
        let verb = if given.encoder.image_standardizers.is_empty() { "must not" } else { "must" };
        return Err(format!("`normalize` {verb} be `auto`").into());
    }
    if own.encoder.standardizers.len() != given.encoder.standardizers.len() {
        let is_normalized = !given.encoder.standardizers.is_empty();
        return Err(format!("`normalize.observations` must be {is_normalized}").into());
    }
    if ours.output != theirs.output {
        return Err(format!("its outputs are {:?}, not {:?}", theirs.output, ours.output).into());
    }
    let [ours, theirs] = [own, given].map(acting_layers);
    let [wanted, found] = [&ours, &theirs].map(|layers| {
        let describe = |(name, leaf): (String, Array)| format!("`{name}` of {:?}", leaf.shape());
        let leaves = tree::named_leaves(layers);
        leaves.into_iter().map(describe).chain(["no more".into()]).collect::<Vec<_>>()
    });
    if let Some((wanted, found)) = wanted.iter().zip(&found).find(|pair| pair.0 != pair.1) {
        return Err(format!("it has {found}, where this network has {wanted}").into());
    }
    match ours.shared.same_structure(&theirs.shared)
        && ours.actor.network.same_structure(&theirs.actor.network)
    {
        true => Ok(()),
        false => Err("its network has another activation, stride or kind".into()),
    }
}

/// With the shared layers as the actor's own, in the same order, since it acts alike either way.
fn acting_layers(policy: &Policy) -> Networks {
    let mut networks = policy.acting_networks();
    let own = &mut networks.actor.network.torso;
    if let Some(whole) = networks.shared.followed_by(own) {
        (networks.shared, *own) = (Torso::default(), whole);
    }
    networks
}
