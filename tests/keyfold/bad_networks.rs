//! The refusals of networks that do not fit their observation or their algorithm.

use crate::networks::{PARTS, registry};

#[test]
fn a_bad_network_says_where_what_was_found_and_what_would_work() {
    let ppo = "env: switch, algorithm: ppo";
    let pole = "env: CartPole-v1, algorithm: ppo";
    let many = format!("layers: [{}]", ["{ residual: 2 }"; 65].join(", "));
    let cases = [
        (
            ppo,
            "parts: { car: [] }",
            "`network.parts` names `car`, but the observation has no such part; its parts are: true_state, cars,",
        ),
        (
            pole,
            "parts: { x: [] }",
            "is a single array; use a dictionary of named parts, or put the layers in `network.layers`",
        ),
        (ppo, "layers: [{ embed: 4 }]", "move such layers to `network.parts`"),
        (
            ppo,
            "layers: [{ dens: 4 }]",
            "`network.layers.0` cannot be `dens`; did you mean `dense`?",
        ),
        (ppo, "layers: [64]", "`network.layers.0` is 64, but must be one of: dense, residual,"),
        (ppo, "layers: [lstm]", "but must be that name with its value"),
        (ppo, "layers: [{ lstm: 0 }]", "`network.layers.0.lstm` is 0, but must be from 1 to 4096"),
        (
            ppo,
            "layers: [{ dense: 5000 }]",
            "`network.layers.0.dense` is 5000, but must be from 1 to 4096",
        ),
        (ppo, &many, "`network.layers` has 65 layers, but 64 is the most"),
        (
            ppo,
            "parts: { cars: [{ gru: 4 }] }",
            "`network.parts.cars.0.gru` is among the layers of a part",
        ),
        (
            ppo,
            "parts: { prices: [{ embed: 4 }] }",
            "`network.parts.prices.0.embed` gets an observation that has no integer bounds",
        ),
        (
            ppo,
            "parts: { grid: [{ dense: 4 }, { embed: 4 }] }",
            "`network.parts.grid.1.embed` follows another layer",
        ),
        (
            ppo,
            "parts: { grid: [{ conv: { kernel: [1, 4] } }] }",
            "`network.parts.grid.0.conv.kernel` is 4, but must be from 1 to 3, for 4 by 3 pixels",
        ),
        (
            ppo,
            "parts: { grid: [{ conv: { kernel: [1, 1, 1] } }] }",
            "or [height, width] such as [3, 1]",
        ),
        (
            ppo,
            "parts: { prices: [{ conv1d: { kernel: 9 } }] }",
            "`network.parts.prices.0.conv1d.kernel` is 9, but must be from 1 to 8",
        ),
        (
            pole,
            "layers: [{ conv: {} }]",
            "gets an input of [4], but needs [height, width, channels]; try `conv1d`",
        ),
        (
            pole,
            "layers: [{ attention: {} }]",
            "gets an input of [4], but needs [entities, features]",
        ),
        (
            ppo,
            "parts: { cars: [{ attention: { heads: 5 } }] }",
            "`network.parts.cars.0.attention.heads` is 5, which does not divide the 64 values of `width`; try 4",
        ),
        (
            ppo,
            "parts: { cars: [{ attention: { present: lamp } }] }",
            "it must have a flag for each of 5 entities",
        ),
        (
            ppo,
            "parts: { cars: [{ attention: { present: there } }] }",
            "`network.parts.cars.0.attention.present` names `there`",
        ),
        (
            ppo,
            "parts: { cars: [{ conv1d: { padding: 1 } }, { attention: { present: cars_present } }] }",
            "an earlier convolution mixes absent entities",
        ),
        (
            ppo,
            &format!("{PARTS}, critic_only: [cars_present]"),
            "list both parts there, or neither",
        ),
        (
            ppo,
            "parts: { cars: [{ attention: {} }, { conv1d: {} }] }",
            "`network.parts.cars.1.conv1d` follows `attention`",
        ),
        (ppo, "critic_only: [truth]", "`network.critic_only` names `truth`"),
        (
            ppo,
            "critic_only: [true_state, cars, cars_present, grid, prices, lamp]",
            "leave the actor at least one",
        ),
        (
            ppo,
            "critic_only: [lamp], shared: all",
            "`network.shared` would let the actor see the parts in `network.critic_only`",
        ),
        (
            "env: switch, algorithm: dqn, dqn: { dueling: true }",
            "critic_only: [lamp]",
            "`network.critic_only` names parts for a critic, but dqn has no critic",
        ),
        ("env: switch, algorithm: pqn", "critic_only: [lamp]", "but pqn has no critic"),
        ("env: switch, algorithm: bc", "critic_only: [lamp]", "but bc has no critic"),
        (
            "env: switch, algorithm: reinforce, reinforce: { baseline: false }",
            "critic_only: [lamp]",
            "without a baseline has no critic",
        ),
        (
            "env: dial, algorithm: sac",
            "layers: [{ dense: 4 }, { lstm: 4 }], critic_only: [lamp]",
            "`network.critic_only` cannot be hidden from the actor",
        ),
        (
            "env: dial, algorithm: sac, sac: { batch_size: 100_000 }",
            "parts: { cars: [{ attention: { width: 4096 } }] }",
            "`network.parts.cars` is too large",
        ),
    ];
    for (learner, network, expected) in cases {
        let yaml = format!("{{ {learner}, network: {{ {network} }} }}");
        let problem = registry().parse(&yaml).unwrap_err().problem;
        assert!(problem.contains(expected), "{network}: {problem}");
    }
}
