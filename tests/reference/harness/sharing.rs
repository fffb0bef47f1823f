//! PPO's loss and gradients on images, with a torso that the actor and the critic share.

use keyfold::prelude::*;
use keyfold::rl::nn::{Activation, ConvConfig, Init, NetworkConfig, Shared, Sides};
use keyfold::rl::on_policy::Batch;
use keyfold::rl::{Algorithm, AlgorithmConfig, PpoConfig, Setup, Task, ppo};

use super::value::Value;

pub fn evaluate(kwargs: &Value) -> Value {
    let mut config = PpoConfig::default();
    [config.common.value_coef, config.common.entropy_coef] =
        ["value_coef", "entropy_coef"].map(|name| kwargs[name].number().into());
    let given = |name: &str| kwargs["batch"][name].array();
    let task = task(kwargs, given("observations").shape());

    // The networks are those that a run of this config would have, with the case's weights.
    let state = config.build(&task).unwrap().init(Key::new(0)).unwrap();
    let weights: Vec<Array> = kwargs["params"].list().iter().map(Value::array).collect();
    let shapes = |leaves: &[Array]| leaves.iter().map(|it| it.shape().to_vec()).collect::<Vec<_>>();
    assert_eq!(shapes(&tree::leaves(&state.agent.params)), shapes(&weights));
    let params = tree::with_leaves(&state.agent.params, weights);

    let batch = Batch::new(
        task.encoder(),
        given("observations").into(),
        given("actions"),
        given("old_log_probs"),
        given("returns") - given("advantages"),
        given("advantages"),
        given("returns"),
    );
    let loss = |mut params: tree::Trained<_>| {
        ppo::Terms::new(&config, &mut params, &batch, &Array::zeros([])).loss(&config).0
    };
    let (loss, gradients) = value_and_grad(loss)(params);
    let gradients: Vec<Value> = tree::leaves(&gradients).into_iter().map(Value::from).collect();
    Value::map([("loss", Value::from(loss)), ("grads", gradients.into())])
}

fn task(kwargs: &Value, images: &[usize]) -> Task {
    let conv = |layer: &Value| {
        let mut conv = ConvConfig::default();
        let [filters, kernel, stride] = layer.lengths()[..].try_into().unwrap();
        conv.filters = filters;
        conv.kernel = Sides::Square(kernel);
        conv.stride = Sides::Square(stride);
        conv
    };
    let mut network = NetworkConfig::with_hidden(kwargs["hidden"].lengths());
    network.conv = kwargs["conv"].list().iter().map(conv).collect();
    network.activation = Activation::Relu;
    network.init = Init::Uniform;
    network.shared =
        Some(if kwargs["shared"].text() == "all" { Shared::All } else { Shared::Conv });
    let mut setup = Setup::new(512, 4);
    setup.network = network.into();

    let width = kwargs["action_width"].number() as usize;
    let actions = match kwargs["is_discrete"].flag() {
        true => Space::Discrete(width),
        false => Space::symmetric(vec![1.0; width]),
    };
    Task::new(&Space::image(images[1..].try_into().unwrap(), 255), &actions, &setup).unwrap()
}
