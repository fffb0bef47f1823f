use std::fs;

use keyfold::envs::CartPole;
use keyfold::rl::A2cConfig;
use keyfold::{Config, EnvEntry, Registry};
use serde_json::Value;

const START: &str = "env: CartPole-v1\nalgorithm: ppo\n";

fn with(lines: &str) -> Config {
    Config::parse(&format!("{START}{lines}")).unwrap()
}

#[test]
fn the_documented_config_is_the_default_one() {
    let page = include_str!("../../docs/config.md");
    let yaml = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(Config::parse(yaml).unwrap(), with(""));
}

#[test]
fn the_documented_sections_are_the_default_ones() {
    let blocks: Vec<&str> =
        include_str!("../../docs/algorithms.md").split("```yaml\n").skip(1).collect();
    assert_eq!(blocks.len(), 10);
    for section in blocks.iter().map(|block| block.split("```").next().unwrap()) {
        let name = section.split(':').next().unwrap();
        let least = format!(
            "env: {}\nalgorithm: {name}\n",
            if name.ends_with("qn") { "Taxi-v4" } else { "Pendulum-v1" }
        );
        assert_eq!(
            Config::parse(&format!("{least}{section}")).unwrap(),
            Config::parse(&least).unwrap()
        );
    }
}

#[test]
fn numbers_may_be_written_in_any_of_the_usual_ways() {
    for count in
        ["1e6", "1_000_000", "!!float 1e6", "1000000.0", "1.0E+6", "+1e6", "\"1e6\"", "0xf4240"]
    {
        assert_eq!(
            with(&format!("total_steps: {count}")).get("total_steps").unwrap(),
            1_000_000,
            "{count}"
        );
        assert_eq!(
            with(&format!("total_steps: 4e6\nppo: {{ rollout_steps: {count} }}\nnum_envs: 1"))
                .get("ppo.rollout_steps")
                .unwrap(),
            1_000_000
        );
    }
    for rate in
        ["3e-4", "3E-4", "3.e-4", ".0003", "+0.000_3", "'3e-4'", "{ from: '3e-4', to: 3e-4 }"]
    {
        assert_eq!(
            with(&format!("ppo: {{ learning_rate: {rate} }}")).get("ppo.learning_rate").unwrap(),
            3e-4,
            "{rate}"
        );
    }
    assert_eq!(with("ppo: { entropy_coef: .0 }").get("ppo.entropy_coef").unwrap(), 0.0);
    assert_eq!(with("seed: 18446744073709551615").get("seed").unwrap(), u64::MAX);
}

#[test]
fn names_may_be_in_any_letter_case() {
    let shouted = "ENV: cartpole-V1\nAlgorithm: PPO\nNetwork: { Activation: ReLU, Kind: Standard }\nNormalize: { Rewards: True }\n\
                   PPO: { Optimizer: RMSprop, Learning_Rate: { From: 1, TO: 0 }, value_clip_style: Only, SDE: FALSE }\nEval:";
    let clean = "network: { activation: relu }\nnormalize: { rewards: true }\n\
                 ppo: { optimizer: { rmsprop: {} }, learning_rate: { from: 1, to: 0 }, value_clip_style: only }";
    assert_eq!(Config::parse(shouted).unwrap(), with(clean));
}

#[test]
fn what_cannot_fit_in_memory_is_refused() {
    for (setting, message) in [
        ("dqn.buffer_size=1e13", "`dqn.buffer_size` needs about"),
        ("network.hidden=[100000, 100000]", "`network.hidden.0` is 100000"),
        ("dqn.batch_size=1e7", "`dqn.batch_size` gives the networks 10000000 rows at once"),
    ] {
        let error = Config::load("dqn_cartpole", &[setting]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = format!("{START}# é\nppo:\n  clip: 0.1\neval:\n");
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [
        clean.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}---\n{clean}").into_bytes(),
        utf16,
    ] {
        fs::write(file.path(), bytes).unwrap();
        assert_eq!(Config::load(file.path(), &[]).unwrap(), with("ppo: { clip: 0.1 }"));
    }
}

#[test]
fn an_error_gives_the_line_what_was_found_and_what_would_work() {
    for (lines, message) in [
        ("total_steps: 1.5", "config:3: `total_steps` is 1.5, but must be a whole number"),
        ("num_envs: -4", "config:3: `num_envs` is -4, but must be a whole number"),
        (
            "total_steps: 100",
            "config:3: `total_steps` is 100, which is less than one iteration of 512",
        ),
        ("n_envs: 4", "config:3: `n_envs` is not a key; did you mean `num_envs`?"),
        (
            "ppo: { n_steps: 4 }",
            "config:3: `ppo.n_steps` is not a key; did you mean `rollout_steps`?",
        ),
        ("gamma: 0.9", "config:3: `gamma` is not a key here; it belongs under `ppo`"),
        (
            "network:\n  activation: tahn",
            "config:4: `network.activation` cannot be `tahn`; did you mean `tanh`?",
        ),
        (
            "network:\n  hidden:\n    - 8\n    - 0",
            "config:6: `network.hidden.1` is 0, but must be from 1 to 4096",
        ),
        ("network: { hidden: 64 }", "config:3: `network.hidden` is 64, but must be a list"),
        (
            "ppo:\n\n  minibatches: 5",
            "config:5: `ppo.minibatches` is 5, which does not divide the 512 steps",
        ),
        ("ppo:\n  minibatches: 0", "config:4: `ppo.minibatches` is 0, which does not divide"),
        ("ppo:\n  gamma: 0,99", "config:4: `ppo.gamma` is the text \"0,99\", but must be a number"),
        ("ppo:\n  clip: .nan", "config:4: `ppo.clip` is NaN, but must be a finite number"),
        (
            "ppo:\n  learning_rate: { from: 1, too: 0 }",
            "config:4: `ppo.learning_rate.too` is not a key; did you mean `to`?",
        ),
        ("ppo:\n  learning_rate: { from: 1, to: -1 }", "config:4: `ppo.learning_rate.to` is -1"),
        (
            "ppo:\n  normalize_advantages: no",
            "config:4: `ppo.normalize_advantages` is the text \"no\", but must be true or false",
        ),
        ("env_options: { max_episode_steps: 0 }", "is 0, but must be at least 1"),
        (
            "ppo:\n  gamma: 0.5\n  rollout_steps: 0.5",
            "config:5: `ppo.rollout_steps` is 0.5, but must be a whole number",
        ),
        (
            "ppo:\n  optimizer: adamm",
            "config:4: `ppo.optimizer` cannot be `adamm`; did you mean `adam`?",
        ),
        (
            "ppo:\n  optimizer:\n    sgd:\n      momentum: 2",
            "config:6: `ppo.optimizer.sgd.momentum` is 2",
        ),
        (
            "ppo:\n  optimizer:\n    sgd:\n      momentun: 0",
            "config:6: `ppo.optimizer.sgd.momentun` is not a key; did you mean",
        ),
        ("ppo: { sde: true }", "config:3: `ppo.sde` is true, but the actions are discrete"),
        ("dqn:\n  double: true", "config:3: `dqn` is another algorithm's section"),
        ("seed: 1\nSeed: 2", "config:4: `Seed` is given twice"),
        ("total_steps: 1,000", "`total_steps` is the text \"1,000\""),
        ("seed: 1\nseed: 2", "config:4:"),
        ("ppo: [", "config:"),
        ("seed:\u{a0}1\nnum_envs: 2", "a plain space, not a no-break one"),
    ] {
        let error = Config::parse(&format!("{START}{lines}")).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(Config::parse("").unwrap_err().to_string().contains("`env` is missing"));
    assert!(
        Config::parse("env: CartPole-v0\nalgorithm: ppo")
            .unwrap_err()
            .to_string()
            .contains("did you mean `CartPole-v1`?")
    );
}

#[test]
fn a_huge_or_deep_document_is_refused() {
    let doubling: String =
        (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for text in
        ["[".repeat(100_000), "# comment\n".repeat(1_700_000), format!("a0: &a0 [1]\n{doubling}")]
    {
        assert!(
            Config::parse(&format!("{START}x: 1\n{text}"))
                .is_err_and(|error| !error.problem.contains("is not a key"))
        );
    }
}

#[test]
fn overrides_reach_sections_lists_and_schedules() {
    let overrides = ["network.hidden.1=3", "ppo.learning_rate.to=1e-5", "eval.every=0"];
    let config = Config::load("ppo_cartpole", &overrides).unwrap();
    let changed = ["network.hidden", "eval.every", "eval.episodes", "ppo.learning_rate"]
        .map(|key| config.get(key).unwrap().to_string());
    assert_eq!(changed, ["[64,3]", "0", "20", r#"{"from":0.001,"to":0.00001,"over":1.0}"#]);
}

#[test]
fn saving_and_loading_leaves_a_config_as_it_was() {
    let first =
        with("ppo: { learning_rate: { from: 0.1e-7, to: 0.3, over: 0.7 }, value_clip: 0.2 }");
    assert_eq!(
        (0..5).fold(first.clone(), |config, _| Config::parse(&config.to_yaml()).unwrap()),
        first
    );
}

#[test]
fn the_benchmark_configs_are_the_workloads_that_the_peers_run() {
    let workloads: Value =
        serde_json::from_str(include_str!("../../benches/peers/workloads.json")).unwrap();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs/bench")).unwrap() {
        let path = entry.unwrap().path();
        let own = &workloads[path.file_stem().unwrap().to_str().unwrap()];
        let mut workload =
            own["like"].as_str().map_or(own, |base| &workloads[base]).as_object().unwrap().clone();
        workload.extend(own.as_object().unwrap().clone());
        let config = Config::load(&path, &[]).unwrap();
        let kind = workload["kind"].as_str().unwrap();
        for (key, value) in &workload {
            let ours = match key.as_str() {
                "like" | "gymnax_env" => continue,
                "max_grad_norm" if value == 1e9 => {
                    assert!(config.get("ppo.max_grad_norm").unwrap().is_null());
                    continue;
                }
                "kind" => "algorithm".into(),
                "env" => "env".into(),
                "steps" => "total_steps".into(),
                "envs" => "num_envs".into(),
                "hidden" | "activation" => format!("network.{key}"),
                "filters" | "kernel" => format!("network.conv.0.{key}"),
                "rollout" => "ppo.rollout_steps".into(),
                "batch" => format!("{kind}.batch_size"),
                "warmup" => format!("{kind}.warmup_steps"),
                "capacity" => format!("{kind}.buffer_size"),
                "epsilon_start" => "dqn.epsilon.from".into(),
                "epsilon_end" => "dqn.epsilon.to".into(),
                "epsilon_fraction" => "dqn.epsilon.over".into(),
                _ => format!("{kind}.{key}"),
            };
            assert_eq!(&config.get(&ours).unwrap(), value, "{key} in {}", path.display());
        }
    }
}

#[test]
fn a_key_that_is_not_there_has_no_value() {
    assert_eq!(with("ppo: {gamma: 0.5}").get("ppo.gamma"), Some(0.5.into()));
    for key in ["ppo.gama", "dqn.gamma", "ppo.gamma.0", "network.hidden.2"] {
        assert_eq!(with("").get(key), None, "{key}");
    }
}

#[test]
#[should_panic(expected = "`eval` is a key of every config")]
fn an_algorithm_cannot_hide_a_shared_key() {
    _ = Registry::new().algorithm::<A2cConfig>("eval");
}

#[test]
#[should_panic(expected = "`mine` cannot have an option named `max_episode_steps`")]
fn an_environment_cannot_hide_the_time_limit() {
    #[derive(Default, serde::Serialize, serde::Deserialize)]
    struct Options {
        max_episode_steps: u64,
    }
    _ = EnvEntry::new("mine", |_: &Options| Ok(CartPole::default()));
}

#[test]
fn a_mapping_changes_only_the_keys_that_it_names_in_a_section() {
    let base = with("ppo: { epochs: 7, clip: { from: 0.3, to: 0.1, over: 0.5 } }");
    for (assignment, expected) in [
        ("ppo={CLIP: 0.1}", "ppo: { epochs: 7, clip: 0.1 }"),
        ("ppo={clip: {from: 0.5, to: 0}}", "ppo: { epochs: 7, clip: { from: 0.5, to: 0 } }"),
        ("ppo.clip={from: 0.5, to: 0}", "ppo: { epochs: 7, clip: { from: 0.5, to: 0 } }"),
        ("ppo={}", ""),
        ("ppo=", ""),
    ] {
        assert_eq!(base.with(&[assignment]).unwrap(), with(expected), "{assignment}");
    }
    let twice = base.with(&["ppo={clip: 0.1, Clip: 0.2}"]).unwrap_err();
    assert!(twice.to_string().contains("is given twice"));
}

#[test]
fn another_algorithm_starts_from_its_own_defaults() {
    let base = with("ppo: { epochs: 7 }");
    let expected = Config::parse("{ env: CartPole-v1, algorithm: a2c, a2c: { gamma: 0.5 } }");
    assert_eq!(base.with(&["a2c.gamma=0.5", "algorithm=a2c"]), expected);
    let stray = base.with(&["ppo.clip=0.1", "algorithm=a2c"]).unwrap_err();
    assert!(stray.to_string().contains("another algorithm's section"));
}

#[test]
fn a_users_options_are_read_like_ours() {
    #[derive(Default, serde::Serialize, serde::Deserialize)]
    struct Options {
        #[serde(flatten)]
        ppo: keyfold::rl::PpoConfig,
        capacity: u8,
    }
    let entry = EnvEntry::new("mine", |_: &Options| Ok(CartPole::v1()));
    let registry = Registry::new().env(entry);
    let read = |option| registry.parse_with("{ env: mine, algorithm: ppo }", &[option]);
    let config = read("env_options.value_clip_style=ONLY").unwrap();
    assert_eq!(config.get("env_options.value_clip_style"), Some("only".into()));
    let refusal = read("env_options.capacity=-3").unwrap_err().to_string();
    assert!(refusal.ends_with("is -3, but must be a whole number from 0 to 255"), "{refusal}");
}
