//! Starting a run from another algorithm's policy.

use keyfold::prelude::*;
use keyfold::rl::{Dataset, IqlConfig, Policy, Setup, Snapshot, Trainer, evaluate, iql};
use keyfold::{Config, Run, RunOptions};
use tempfile::{TempDir, tempdir};

use crate::{buffer, finished, state};

const CONTINUOUS: [&str; 7] = ["reinforce", "a2c", "ppo", "sac", "td3", "tqc", "iql"];

fn config(env: &str, algorithm: &str, overrides: &[&str]) -> Config {
    let section = match algorithm {
        "reinforce" | "a2c" | "ppo" | "pqn" => "rollout_steps: 16",
        "iql" => "batch_size: 16, online: { train_every: 4 }",
        _ => "batch_size: 16, warmup_steps: 64, train_every: 4",
    };
    let yaml = format!(
        "{{ env: {env}, algorithm: {algorithm}, {algorithm}: {{ learning_rate: 0.01, {section} }},
            total_steps: 256, network: {{ hidden: [9, 8] }}, eval: {{ episodes: 1 }} }}"
    );
    Config::parse(&yaml).unwrap().with(overrides).unwrap()
}

/// A folder with a finished run of `config` in `source`.
fn source(config: &Config) -> (TempDir, Policy) {
    let folder = tempdir().unwrap();
    let mut run =
        Run::create(config, folder.path().join("source"), &RunOptions::default()).unwrap();
    run.train(1, &mut ()).unwrap();
    let policy = Policy::load(run.path().join("policy.safetensors")).unwrap();
    (folder, policy)
}

/// The trainer of a new run of `config` before its first step, or the refusal.
fn heir(config: &Config, folder: &TempDir, from: &str) -> Result<Trainer, String> {
    let mut options = RunOptions::default();
    options.init_from = Some(folder.path().join(from));
    let out = tempdir().unwrap();
    let run =
        Run::create(config, out.path().join("heir"), &options).map_err(|it| it.to_string())?;
    let mut trainer = run.config().trainer(1).unwrap();
    trainer.init_from(&Snapshot::load(run.path().join("initial.safetensors")).unwrap()).unwrap();
    Ok(trainer)
}

fn distance(first: Array, second: Array) -> f32 {
    (first - second).abs().max().item()
}

fn observations(width: usize) -> Array {
    random::normal(Key::new(0), [200, width])
}

#[test]
fn every_continuous_policy_starts_every_other_algorithm_with_its_greedy_actions() {
    let seen = observations(3);
    for from in CONTINUOUS.into_iter().chain(["crossq", "xqc"]) {
        let (folder, policy) = source(&config("Pendulum-v1", from, &[]));
        for (to, place) in
            CONTINUOUS.into_iter().zip(["source", "source/policy.safetensors"].into_iter().cycle())
        {
            let heir = heir(&config("Pendulum-v1", to, &[]), &folder, place).unwrap();
            // Pendulum's actions are from -2 to 2, and `tanh(1.4 x)` is within 0.12 of a clipped `x`.
            let is_approximate =
                ["reinforce", "a2c", "ppo"].contains(&from) && ["sac", "td3", "tqc"].contains(&to);
            let limit = if is_approximate { 2.0 * 0.12 } else { 1e-5 };
            let found = distance(heir.policy().act(&seen), policy.act(&seen));
            assert!(found < limit, "{from} to {to}: {found}");
            finished(heir);
        }
    }
}

#[test]
fn every_discrete_policy_starts_every_other_algorithm_with_its_greedy_actions() {
    let seen = observations(6);
    let algorithms = ["a2c", "ppo", "pqn", "dqn", "iql"];
    for from in algorithms {
        let (folder, policy) = source(&config("Acrobot-v1", from, &[]));
        for to in algorithms {
            let heir = heir(&config("Acrobot-v1", to, &[]), &folder, "source").unwrap();
            assert_eq!(heir.policy().act(&seen), policy.act(&seen), "{from} to {to}");
            finished(heir);
        }
    }
}

#[test]
fn critics_that_are_alike_keep_their_values_in_the_environments_units() {
    let seen = observations(3);
    let actions = random::uniform_between(Key::new(1), [200, 1], -2, 2);
    let q_values = |policy: &Policy| policy.q_values(&seen, Some(&actions)).unwrap();
    let is_near = |found: Array, expected: Array| {
        distance(found, expected.clone()) < 1e-4 * expected.abs().max().item::<f32>()
    };
    let raw = ["normalize={ observations: true }"];
    for (from, to, overrides) in
        [("iql", "sac", &[][..]), ("iql", "td3", &raw), ("td3", "sac", &[]), ("crossq", "td3", &[])]
    {
        let (folder, policy) = source(&config("Pendulum-v1", from, &[]));
        let heir = heir(&config("Pendulum-v1", to, overrides), &folder, "source").unwrap().policy();
        assert!(is_near(q_values(&heir), q_values(&policy)), "{from} to {to}");
    }
    for from in ["iql", "a2c"] {
        let (folder, policy) = source(&config("Pendulum-v1", from, &[]));
        let heir = heir(&config("Pendulum-v1", "ppo", &[]), &folder, "source").unwrap().policy();
        assert!(is_near(heir.value(&seen).unwrap(), policy.value(&seen).unwrap()), "{from}");
    }
}

#[test]
fn the_source_policy_takes_the_steps_of_the_warm_up() {
    let (folder, policy) = source(&config("Pendulum-v1", "sac", &[]));
    let exact = [
        "td3.noise={ gaussian: { std: 0 } }",
        "td3.warmup_steps=200",
        "normalize={ observations: true }",
    ];
    for (change, is_random) in [("seed=0", false), ("td3.random_warmup=true", true)] {
        let config = config("Pendulum-v1", "td3", &[&exact[..], &[change]].concat());
        let mut heir = heir(&config, &folder, "source").unwrap();
        heir.step().unwrap();
        let steps = buffer(state::<keyfold::rl::Td3Config>(&heir)).steps(&[0, 1, 2, 3]).unwrap();
        let found = distance(2 * steps.action, policy.act(&steps.observation));
        assert_eq!(found > 1e-3, is_random, "{found}");
    }
}

#[test]
fn a_refusal_of_other_layers_names_a_setting_that_works() {
    let images =
        ["network={ conv: [{ filters: 2 }], hidden: [5], activation: relu, layer_norm: true }"];
    let cases: [(&str, &str, &[&str], &str); 5] = [
        ("CartPole-v1", "ppo", &["network.gru=4"], "dqn"),
        ("MinAtar/Breakout-v1", "ppo", &images, "dqn"),
        ("Pendulum-v1", "ppo", &["network.gru=4"], "sac"),
        ("Pendulum-v1", "sac", &["network.gru=4"], "ppo"),
        ("Pendulum-v1", "td3", &["network.layers=[{ residual: 6 }]"], "a2c"),
    ];
    for (env, from, overrides, to) in cases {
        let (folder, _) = source(&config(env, from, overrides));
        let refusal = heir(&config(env, to, &[]), &folder, "source").unwrap_err();
        let setting = refusal.split('\'').rev().nth(1).unwrap();
        assert!(setting.starts_with("network="), "{refusal}");
        finished(heir(&config(env, to, &[setting]), &folder, "source").unwrap());
    }
    let (folder, _) = source(&config("Pendulum-v1", "sac", &[]));
    let refusal = heir(&config("Pendulum-v1", "xqc", &["network.hidden=[3]"]), &folder, "source")
        .unwrap_err();
    assert!(refusal.contains("`keyfold record`") && refusal.contains("`dataset`"), "{refusal}");
}

#[test]
fn a_folder_is_refused_by_the_key_that_would_change_the_meaning_of_its_networks() {
    let (folder, _) = source(&config("Pendulum-v1", "xqc", &["last_action=true"]));
    for (changes, key) in [
        (&[][..], "`last_action`"),
        (&["last_action=true", "xqc.value_limit=9"], "`xqc.value_limit`"),
    ] {
        let refusal = heir(&config("Pendulum-v1", "xqc", changes), &folder, "source").unwrap_err();
        assert!(refusal.contains(key), "{refusal}");
    }
}

#[test]
fn errors_of_online_iql_name_their_keys_in_full() {
    let late = config("Pendulum-v1", "iql", &["iql.online.warmup_steps=1000"]).for_new_run();
    assert!(late.unwrap_err().problem.starts_with("`iql.online.warmup_steps` is 1000"));
    let never = config("Pendulum-v1", "iql", &[]).with(&["iql.online.train_every=0"]);
    assert!(never.unwrap_err().problem.starts_with("`iql.online.train_every` is 0"));
}

#[test]
fn iql_continues_online_from_its_offline_agent_with_the_dataset_in_its_buffer() {
    let factory = EnvFactory::new(|| Ok(keyfold::envs::Pendulum::v1()));
    let (sender, recorded) = std::sync::mpsc::channel();
    let watched = factory.recording(move |episode| Ok(sender.send(episode)?));
    evaluate(&watched, 2, Key::new(0), |seen, _| seen.array().get(s![.., 2..])).unwrap();
    let mut setup = Setup::new(300, 1);
    setup.dataset = Some(Dataset::of(recorded.try_iter().collect()));
    let mut config = IqlConfig::default();
    config.batch_size = 16;
    let mut offline = finished(Trainer::new(&factory, &setup, 0, &config).unwrap());

    config.online = Some(iql::OnlineConfig::default());
    let mut online = Trainer::new(&factory, &setup, 1, &config).unwrap();
    online.init_from(&offline.snapshot().unwrap()).unwrap();
    assert_eq!(online.digest(), offline.digest());
    let online = finished(online);
    let stored = buffer(online.state());
    assert_eq!((stored.len(), online.state().updates), (400 + 300, 300 - 100));
    let actions = stored.steps(&Vec::from_iter(400..700)).unwrap().action;
    assert!(actions.abs().max().item::<f32>() <= 1.0 && online.recent_return().is_some());
}
