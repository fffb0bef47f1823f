//! Starting a run from what another has learnt.

use keyfold_array::{Array, DType, Tree, device_put, tree};

use crate::nn::Torso;
use crate::{Fault, Networks, Policy};

/// Replaces the leaves of `agent` that its `networks` act with by the leaves of `policy`.
pub(crate) fn adopt_networks<T: Tree>(
    agent: &mut T,
    networks: impl Fn(&T) -> Networks,
    policy: &Policy,
) -> Result<(), Fault> {
    // Only the algorithm knows where the actor is in its agent. So each leaf is replaced by its
    // number, and the networks then show which leaves they are made of.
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

/// Refuses a `given` policy whose parts could not replace the parts of `own`.
pub(crate) fn check_alike(own: &Policy, given: &Policy) -> Result<(), Fault> {
    if own.encoder.encoding != given.encoder.encoding {
        return Err("it is for other observations".into());
    }
    if own.encoder.critic_only() != given.encoder.critic_only() {
        let parts = given.encoder.critic_only().join(", ");
        return Err(format!("`network.critic_only` must be [{parts}]").into());
    }
    if own.encoder.routing != given.encoder.routing {
        return Err("it takes other parts or values as codes for `embed`, or as `present`".into());
    }
    if own.encoder.image_standardizers.len() != given.encoder.image_standardizers.len() {
        let verb = if given.encoder.image_standardizers.is_empty() { "must not" } else { "must" };
        return Err(format!("`normalize` {verb} be `auto`").into());
    }
    if own.encoder.standardizers.len() != given.encoder.standardizers.len() {
        let is_normalized = !given.encoder.standardizers.is_empty();
        return Err(format!("`normalize.observations` must be {is_normalized}").into());
    }
    let [ours, theirs] = [own, given].map(|policy| policy.actor.output);
    if ours != theirs {
        return Err(format!("its outputs are {theirs:?}, not {ours:?}").into());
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

/// The policy's networks with the shared layers as the actor's own, since it acts alike either way.
fn acting_layers(policy: &Policy) -> Networks {
    let mut networks = policy.acting_networks();
    let own = &mut networks.actor.network.torso;
    if let Some(joined) = networks.shared.followed_by(own) {
        *own = joined;
        networks.shared = Torso::default();
    }
    networks
}
