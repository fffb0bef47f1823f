//! Starting a run from the policy of another run, which may be of another algorithm.

use keyfold_array::{Array, DType, Tree, device_get, device_put, tree};
use serde_json::json;

use crate::nn::{BodySpec, Description, Encoding, GraphBody, LayerConfig, Network, Role, Torso};
use crate::normalize::Normalizer;
use crate::{Critic, Fault, Networks, Output, Policy};

/// The `given` policy in the form of `own`, so that its parts can replace the parts of `own`. It
/// keeps its critics only if they are like all of `own`'s.
pub(crate) fn converted(given: &Policy, own: &Policy) -> Result<Policy, Fault> {
    let [own, given] = [own, given].map(device_get);
    check_spaces(&own, &given)?;
    let actor = given.actor.clone().converted_like(&own.actor);
    let critic = critic_like(&own, &given).unwrap_or_default();
    let converted = Policy { actor, critic, ..given };
    check_layers(&own, &converted)
        .map_err(|problem| format!("{problem}; {}", remedy(&own, &converted)))?;
    Ok(converted)
}

/// Replaces the leaves of `agent` that make its `networks` by the leaves of a [converted] policy.
/// `normalizer` takes over the statistics that go with them.
pub(crate) fn adopt<T: Tree>(
    agent: &mut T,
    normalizer: &mut Normalizer,
    networks: impl Fn(&T) -> Networks,
    policy: &Policy,
) -> Result<(), Fault> {
    // Only the algorithm knows where the networks are in its agent. So each leaf is replaced by its
    // number, and the networks then show which leaves they are made of.
    let mut leaves = tree::leaves(agent);
    let numbers =
        (0..).zip(&leaves).map(|(number, leaf): (i32, _)| Array::full(leaf.shape(), number));
    let Networks { shared, actor, critics, action_critics, .. } =
        networks(&tree::with_leaves(agent, numbers));
    let mut replace = |numbered: Vec<Array>, values: Vec<Array>| {
        // A leaf that is computed from several others has become floats.
        let number_of = |leaf: &Array| {
            (leaf.dtype() == DType::I32).then(|| leaf.as_slice::<i32>().first().copied())?
        };
        let numbers: Option<Vec<i32>> = numbered.iter().map(number_of).collect();
        for (number, values) in
            numbers.filter(|it| it.len() == values.len())?.into_iter().zip(values)
        {
            let leaf = &mut leaves[number as usize];
            *leaf = device_put(&values, leaf.device());
        }
        Some(())
    };
    replace(tree::leaves(&(shared, actor)), tree::leaves(&policy.acting_networks())).ok_or(
        "this algorithm learns more than a policy keeps, such as batch statistics or quantiles; name \
         the folder of a run of the same algorithm, or `keyfold record` the policy's episodes and \
         give them as `dataset`",
    )?;
    normalizer.adopt(&policy.encoder);
    let Critic { networks, action_networks, reward_scale, .. } = policy.critic.clone();
    let adopted = replace(
        tree::leaves(&(critics, action_critics)),
        tree::leaves(&(networks, action_networks)),
    );
    if let Some(((), scale)) = adopted.zip(reward_scale) {
        normalizer.adopt_reward_scale(&scale);
    }
    *agent = tree::with_leaves(agent, leaves);
    Ok(())
}

fn check_spaces(own: &Policy, given: &Policy) -> Result<(), Fault> {
    if own.encoder.encoding != given.encoder.encoding {
        let keys = "`wrappers`, `frame_stack`, `last_action` and `last_reward`";
        return Err(
            format!("it is for other observations; keep its environment's spaces, {keys}").into()
        );
    }
    let [ours, theirs] = [own, given].map(|policy| policy.actor.action_space());
    if !ours.integers().eq(theirs.integers())
        || ours.flat().shape() != theirs.flat().shape()
        || ours.floats().is_some() != theirs.floats().is_some()
    {
        return Err(format!("its actions are {theirs}, but the environment's are {ours}").into());
    }
    if own.encoder.critic_only() != given.encoder.critic_only() {
        let parts = given.encoder.critic_only().join(", ");
        return Err(format!("`network.critic_only` must be [{parts}]").into());
    }
    if own.encoder.routing != given.encoder.routing {
        let problem = "it takes other parts or values as codes for `embed`, or as `present`";
        return Err(format!("{problem}; {}", remedy(own, given)).into());
    }
    if own.encoder.image_standardizers.len() != given.encoder.image_standardizers.len() {
        let verb = if given.encoder.image_standardizers.is_empty() { "must not" } else { "must" };
        return Err(format!("`normalize` {verb} be `auto`").into());
    }
    if own.encoder.standardizers.len() != given.encoder.standardizers.len() {
        let is_normalized = !given.encoder.standardizers.is_empty();
        return Err(format!("`normalize.observations` must be {is_normalized}").into());
    }
    Ok(())
}

fn check_layers(own: &Policy, given: &Policy) -> Result<(), String> {
    let [ours, theirs] = [own, given].map(acting_layers);
    let [wanted, found] = [&ours, &theirs].map(|layers| {
        let describe = |(name, leaf): (String, Array)| format!("`{name}` of {:?}", leaf.shape());
        let leaves = tree::named_leaves(layers);
        leaves.into_iter().map(describe).chain(["no more".into()]).collect::<Vec<_>>()
    });
    if let Some((wanted, found)) = wanted.iter().zip(&found).find(|pair| pair.0 != pair.1) {
        return Err(format!("it has {found}, where this network has {wanted}"));
    }
    match ours.shared.same_structure(&theirs.shared)
        && ours.actor.network.same_structure(&theirs.actor.network)
    {
        true => Ok(()),
        false => Err("its network has another activation, stride or kind".into()),
    }
}

/// The setting that gives the run of `own` the layers of `policy`.
fn remedy(own: &Policy, policy: &Policy) -> String {
    let Networks { shared, actor, .. } = acting_layers(policy);
    let torso = if shared.is_empty() { actor.network.torso } else { shared };
    let mut config = match &*torso.description {
        Description::Custom(kind) => {
            return format!(
                "use its network, `{kind}`, with the same options, as in the config that it came with"
            );
        }
        Description::Standard(config) => config.clone(),
    };
    let leading = config.parts.remove("").unwrap_or_default();
    let layers = [leading, config.layers.unwrap_or_default()].concat();
    let mut network = json!({
        "layers": layers, "parts": config.parts, "conv": [],
        "activation": config.activation, "layer_norm": config.layer_norm,
    });
    // Otherwise an actor whose critics take actions would get further layers after that one.
    let shares_its_state = !own.action_critics().is_empty() || own.shared.state_len() > 0;
    if shares_its_state && layers.last().is_some_and(LayerConfig::is_recurrent) {
        network["shared"] = "all".into();
    }
    format!("use its layers, with `--set 'network={network}'`")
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

fn is_alike<T: Tree>(ours: &T, theirs: &T) -> bool {
    let shapes = |it: &T| Vec::from_iter(tree::leaves(it).iter().map(|leaf| leaf.shape().to_vec()));
    ours.same_structure(theirs) && shapes(ours) == shapes(theirs)
}

/// Whether two critics, of `inputs` values, have the same layers. A policy's file stores all
/// the layers of a custom network as one graph, so such networks are compared in that form.
fn are_alike_critics(ours: &Network, theirs: &Network, inputs: usize) -> bool {
    let as_graph = |it: &Network| match *it.torso.description {
        Description::Custom(_) => {
            Some((GraphBody::of_torso(&it.torso, inputs).ok()?, it.head.clone()))
        }
        Description::Standard(_) => None,
    };
    is_alike(ours, theirs)
        || as_graph(ours).zip(as_graph(theirs)).is_some_and(|(a, b)| is_alike(&a, &b))
}

/// The critics of `given` that can replace all the critics of `own`, in `own`'s kind of units.
fn critic_like(own: &Policy, given: &Policy) -> Option<Critic> {
    let [own_has_scores, has_scores] = [own, given].map(|it| it.actor.output == Output::Scores);
    if own_has_scores != has_scores || !is_alike(&own.shared, &given.shared) {
        return None;
    }
    let first_like = |ours: &[Network], theirs: &[Network], inputs| {
        let theirs = theirs.get(..ours.len())?;
        let mut pairs = ours.iter().zip(theirs);
        pairs.all(|(ours, theirs)| are_alike_critics(ours, theirs, inputs)).then(|| theirs.to_vec())
    };
    let inputs = BodySpec::after(Role::Critic, &own.encoder).inputs;
    let action = Encoding::of(own.actor.action_space()).width();
    let mut of_states = first_like(own.state_critics(), given.state_critics(), inputs)?;
    let mut of_actions = first_like(own.action_critics(), given.action_critics(), inputs + action)?;
    if of_states.is_empty() && of_actions.is_empty() && !has_scores {
        return None;
    }
    let given_scale = given.critic.reward_scale.clone();
    let reward_scale = match (&own.critic.reward_scale, &given_scale) {
        (None, _) => None,
        // The run's scale would soon be its own, whatever that is.
        (Some(_), None) => return None,
        // IQL scales each reward to about 1, and an on-policy run scales the returns.
        (Some(_), Some(scale)) if of_actions.is_empty() && !given.action_critics().is_empty() => {
            Some(scale / given.typical_value()?.maximum(1))
        }
        (Some(_), Some(scale)) => Some(scale.clone()),
    };
    let factor = reward_scale.clone().unwrap_or(1.0.into()) / given_scale.unwrap_or(1.0.into());
    for network in of_states.iter_mut().chain(&mut of_actions).filter(|_| !has_scores) {
        network.head = tree::map(&network.head, |leaf| leaf * &factor);
    }
    let [networks, action_networks] = match Critic::takes_actions(own.actor.output) {
        true => [of_actions, Vec::new()],
        false => [of_states, of_actions],
    };
    Some(Critic { networks, action_networks, support: None, reward_scale })
}
