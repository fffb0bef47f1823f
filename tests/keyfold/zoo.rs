//! `import-zoo`, on entries written here in the Zoo's format.

use keyfold::Config;
use serde_json::{Value, json};

use crate::{exit, keyfold};

fn command(
    folder: &std::path::Path,
    file: &str,
    algorithm: &str,
    env: &str,
) -> assert_cmd::Command {
    std::fs::write(folder.join("zoo.yml"), file).unwrap();
    let mut command = keyfold(folder);
    command.args(["import-zoo", "zoo.yml", "--algorithm", algorithm, "--env", env]);
    command
}

fn check(file: &str, algorithm: &str, env: &str, expected: Value) {
    let folder = tempfile::tempdir().unwrap();
    let printed =
        command(folder.path(), file, algorithm, env).assert().success().get_output().stdout.clone();
    let config = Config::parse(str::from_utf8(&printed).unwrap()).unwrap();
    expected.as_object().unwrap().iter().for_each(|(key, value)| {
        assert_eq!(&config.get(key).unwrap(), value, "{algorithm}: {key}")
    });
}

#[test]
fn what_is_left_out_takes_the_defaults_of_stable_baselines() {
    let file = "default:\n  n_timesteps: !!float 3e4\n  policy: 'MlpPolicy'\n";
    let on_policy = json!({ "total_steps": 30_000, "num_envs": 1, "network.init": "orthogonal", "network.activation": "tanh" });
    ["ppo", "a2c"]
        .into_iter()
        .for_each(|algorithm| check(file, algorithm, "Acrobot-v1", on_policy.clone()));
    check(
        file,
        "ppo",
        "Acrobot-v1",
        json!({ "ppo.learning_rate": 3e-4, "ppo.rollout_steps": 2048, "ppo.minibatch_size": 64, "ppo.epochs": 10, "ppo.entropy_coef": 0.0 }),
    );
    check(
        file,
        "a2c",
        "Acrobot-v1",
        json!({ "a2c.optimizer.rmsprop.epsilon": 1e-5, "a2c.gae_lambda": 1.0, "a2c.normalize_advantages": false }),
    );
    check(
        file,
        "dqn",
        "Acrobot-v1",
        json!({ "dqn.batch_size": 32, "dqn.train_every": 4, "dqn.target_every": 10_000, "network.init": "uniform" }),
    );
    check(
        file,
        "sac",
        "Pendulum-v1",
        json!({ "network.hidden": [256, 256], "network.activation": "relu", "sac.learn_temperature": true }),
    );
    check(
        file,
        "td3",
        "Pendulum-v1",
        json!({ "network.hidden": [400, 300], "td3.noise.gaussian.std": 0.0, "td3.learning_rate": 1e-3 }),
    );
}

#[test]
fn an_entry_keeps_its_meaning() {
    let file = "
default: { n_timesteps: 1, gamma: 0.5 }
Other-v0: &shared
  n_timesteps: !!float 5e4
  n_envs: 3
  n_steps: 7
  learning_rate: lin_2e-3
Pendulum-v1:
  <<: *shared
  ent_coef: .0
  use_sde: True
  sde_sample_freq: -1
  normalize: \"{'norm_obs': False}\"
  policy_kwargs: \"dict(
      log_std_init=-1.5, ortho_init=False,
      activation_fn=nn.ReLU, net_arch=dict(pi=[5], vf=[6, 7]),
    )\"
CartPole-v1:
  <<: *shared
  train_freq: [4, step]
  gradient_steps: -1
  normalize: true
MountainCarContinuous-v0: { n_timesteps: 500, ent_coef: auto_0.1, use_sde: true, policy_kwargs: { net_arch: [9], use_expln: true } }
";
    let ppo = json!({
        "ppo.rollout_steps": 7, "ppo.gamma": 0.99, "ppo.learning_rate": { "from": 2e-3, "to": 0.0, "over": 1.0 },
        "ppo.sde": true, "ppo.sde_hold": 0, "ppo.log_std_init": -1.5, "normalize": { "observations": false, "rewards": true, "actions": false },
        "network": { "kind": "standard", "conv": [], "hidden": [5], "critic_hidden": [6, 7], "gru": null, "parts": {}, "layers": null, "critic_only": [], "shared": null, "activation": "relu", "layer_norm": false, "init": "uniform", "precision": "full" },
    });
    check(file, "ppo", "Pendulum-v1", ppo);
    check(
        file,
        "dqn",
        "CartPole-v1",
        json!({ "dqn.n_step": 7, "dqn.train_every": 12, "dqn.gradient_steps": 12, "normalize.observations": true }),
    );
    check(
        file,
        "sac",
        "MountainCarContinuous-v0",
        json!({ "sac.temperature": 0.1, "sac.learn_temperature": true, "sac.sde_expln": true }),
    );
}

#[test]
fn tqc_crossq_and_hindsight_carry_over() {
    let imported = |algorithm: &str, lines: &str| {
        let folder = tempfile::tempdir().unwrap();
        let entry = format!("PointGoal-v0:\n  n_timesteps: 500\n{lines}");
        let output = command(folder.path(), &entry, algorithm, "PointGoal-v0").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        keyfold::Config::parse(&String::from_utf8_lossy(&output.stdout)).unwrap().to_json()
    };
    let tqc = imported(
        "tqc",
        "  top_quantiles_to_drop_per_net: 5\n  policy_kwargs: dict(n_critics=3)\n  replay_buffer_class: HerReplayBuffer\n  \
         replay_buffer_kwargs: dict(goal_selection_strategy='final', n_sampled_goal=2)",
    );
    assert_eq!(
        [
            &tqc["tqc"]["critics"],
            &tqc["tqc"]["dropped_quantiles"],
            &tqc["tqc"]["hindsight"]["goals"]
        ],
        [3, 5, 2]
    );
    assert_eq!(tqc["tqc"]["hindsight"]["strategy"], "final");
    let crossq = imported("crossq", "  policy_delay: 2");
    assert_eq!(
        [&crossq["crossq"]["policy_delay"], &crossq["network"]["critic_hidden"][0]],
        [2, 1024]
    );
}

#[test]
fn what_cannot_be_expressed_is_refused_by_name() {
    let deep = format!("policy_kwargs: \"dict(net_arch={}\"", "[".repeat(10_000));
    for (line, message) in [
        (
            "env_wrapper: some.Wrapper",
            "zoo.yml:3: keyfold has nothing that means the same as `env_wrapper`'s `some.Wrapper`",
        ),
        ("policy: LstmPolicy", "`policy` is the text \"LstmPolicy\", but must be MlpPolicy"),
        ("policy: CnnPolicy", "is for large pictures, and `Pendulum-v1` has none"),
        ("train_freq: [1, episode]", "does not train by the episode"),
        ("policy_kwargs: dict(dropout=0.1)", "`dropout`"),
        ("policy_kwargs: dict(activation_fn=nn.GELU)", "SiLU"),
        ("policy_kwargs: dict(net_arch=[64] * 2)", "can be read, not \"* 2)\""),
        ("gamma: 2", "`sac.gamma` is 2"),
        (&deep, "nested more than 8 deep"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let said = exit(
            &mut command(
                folder.path(),
                &format!("Pendulum-v1:\n  n_timesteps: 500\n  {line}"),
                "sac",
                "Pendulum-v1",
            ),
            2,
        );
        assert!(said.contains(message), "{said}");
    }
}

#[test]
fn any_id_is_gymnasiums_and_so_is_one_of_ours_with_wrappers() {
    let file = "
Hopper-v5: { n_timesteps: 1e6 }
Pendulum-v1:
  n_timesteps: 1e5
  env_wrapper: [gymnasium.wrappers.ClipAction, gymnasium.wrappers.FrameStackObservation: { stack_size: 2 }]
";
    let wrappers = json!(["ClipAction", { "FrameStackObservation": { "stack_size": 2 } }]);
    for (id, wrappers) in [("Hopper-v5", json!([])), ("Pendulum-v1", wrappers)] {
        let folder = tempfile::tempdir().unwrap();
        let printed = command(folder.path(), file, "ppo", id).output().unwrap().stdout;
        let config: Value = serde_saphyr::from_slice(&printed).unwrap();
        assert_eq!(
            (&config["env"], &config["wrappers"]),
            (&json!(format!("gymnasium:{id}")), &wrappers)
        );
    }
}
