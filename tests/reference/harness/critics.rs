//! The losses and gradients of one update of TQC, CrossQ and XQC.

use keyfold::prelude::*;
use keyfold::rl::nn::{Activation, NetworkConfig};
use keyfold::rl::off_policy::{Batch, Critics, Learner};
use keyfold::rl::sac::Params;
use keyfold::rl::{Actor, CrossqConfig, Setup, Task, TqcConfig, XqcConfig, crossq, sac, tqc, xqc};

use super::value::Value;

pub fn evaluate(op: &str, kwargs: &Value) -> Value {
    let given = |name: &str| kwargs["batch"][name].array();
    let [inputs, next] = ["observations", "next_observations"].map(|name| given(name).into());
    let batch = &Batch::new(inputs, given("actions"), given("rewards"), next, given("discounts"));
    let mut setup = Setup::new(1000, 1);
    let mut network = NetworkConfig::with_hidden(kwargs["hidden"].lengths());
    network.activation = Activation::Relu;
    setup.network = network.into();
    let actions = Space::symmetric(vec![1.0; batch.actions.shape()[1]]);
    let task = &Task::new(&Space::unbounded([batch.inputs.features.shape()[1]]), &actions, &setup)
        .unwrap();

    // The networks are those that a run would have, with the case's weights.
    let count = |name: &str| kwargs[name].number() as usize;
    let noise = kwargs["next_noise"].array();
    let leaves = |name: &str| Vec::from_iter(kwargs[name].list().iter().map(Value::array));
    let filled = |own: &Params| {
        let actor = tree::with_leaves(&own.actor, leaves("actor"));
        let critics = tree::with_leaves(&own.critics, leaves("online"));
        Params::new(actor, critics, kwargs["temperature"].number().ln().into())
    };
    if op == "tqc" {
        let mut config = TqcConfig::default();
        [config.sac.critics, config.quantiles, config.dropped_quantiles] =
            ["critics", "quantiles", "dropped_quantiles"].map(count);
        let params = filled(&config.init(Key::new(0), task).0.params);
        let targets = tree::with_leaves(&params.critics, leaves("targets"));
        let atoms = tqc::critic_targets(&config, &params, &targets, batch, &noise);
        return update(
            kwargs,
            &params,
            batch,
            |it| tqc::critic_loss(it, batch, &atoms).0,
            tqc::actor_loss,
        );
    }
    if op == "xqc" {
        let mut config = XqcConfig::default();
        [config.critics, config.atoms] = ["critics", "atoms"].map(count);
        config.value_limit = Some(kwargs["value_limit"].number());
        config.norm_momentum = kwargs["norm_momentum"].number();
        let params = filled(&config.init(Key::new(0), task).0.params);
        let targets = tree::with_leaves(&params.critics, leaves("targets"));
        let wanted = xqc::critic_targets(&config, &params, &targets, batch, &noise);
        return update(
            kwargs,
            &params,
            batch,
            |it| xqc::critic_loss(&config, it, batch, &wanted).0,
            |actor, critics, log, batch, noise| {
                xqc::actor_loss(&config, actor, critics, log, batch, noise)
            },
        );
    }
    let mut config = CrossqConfig::default();
    config.critics = count("critics");
    config.renorm_warmup = count("renorm_warmup") as u32;
    config.renorm_momentum = kwargs["renorm_momentum"].number();
    let params = filled(&config.init(Key::new(0), task).0.params);
    let loss = |it: &mut Critics| {
        crossq::critic_loss(it, &params.actor, &params.log_temperature, batch, &noise).0
    };
    update(kwargs, &params, batch, loss, sac::actor_loss)
}

fn update(
    kwargs: &Value,
    params: &Params,
    batch: &Batch,
    critic_loss: impl Fn(&mut Critics) -> Array,
    actor_loss: impl Fn(&mut Actor, &Critics, &Array, &Batch, &Array) -> (Array, Array),
) -> Value {
    let of_critics = |mut critics: Critics| (critic_loss(&mut critics), critics);
    let ((critic_loss, after), critic_grads) =
        value_and_grad_with_aux(of_critics)(params.critics.clone());
    let noise = kwargs["noise"].array();
    let of_actor =
        |mut actor: Actor| actor_loss(&mut actor, &after, &params.log_temperature, batch, &noise).0;
    let (actor_loss, actor_grads) = value_and_grad(of_actor)(params.actor.clone());
    let list =
        |leaves: Vec<Array>| Value::from(Vec::from_iter(leaves.into_iter().map(Value::from)));
    Value::map([
        ("critic_loss", Value::from(critic_loss)),
        ("actor_loss", actor_loss.into()),
        ("critic_grads", list(tree::leaves(&critic_grads))),
        ("actor_grads", list(tree::leaves(&actor_grads))),
        ("critics_after", list(tree::leaves(&after))),
    ])
}
