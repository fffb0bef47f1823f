//! Schedules, and the coefficients that take them.

use keyfold::Config;
use keyfold::prelude::*;
use keyfold::rl::Schedule;

fn config(rate: &str) -> Result<Config, keyfold::ConfigError> {
    Config::parse(&format!(
        "{{ env: CartPole-v1, algorithm: ppo, ppo: {{ learning_rate: {rate} }} }}"
    ))
}

#[test]
fn each_kind_of_schedule_is_read_traced_and_written_back() {
    let progress = [0.0, 0.25, 0.5, 0.75, 1.0];
    for (text, expected) in [
        ("{ from: 1, to: 0.5, over: 0.5 }", [1.0, 0.75, 0.5, 0.5, 0.5]),
        ("{ from: 1, to: 2, over: 0 }", [2.0; 5]),
        // cos(60 degrees) is a half.
        ("{ from: 4, to: 0, over: 0.75, curve: Cosine }", [4.0, 3.0, 1.0, 0.0, 0.0]),
        ("{ from: 8, to: 1, over: 0.75, curve: exponential }", [8.0, 4.0, 2.0, 1.0, 1.0]),
        ("{ from: 4, warmup: 0.5 }", [0.0, 2.0, 4.0, 4.0, 4.0]),
        ("{ from: 6, to: 0, warmup: 0.25 }", [0.0, 6.0, 4.0, 2.0, 0.0]),
        ("{ from: 4, to: 1, warmup: 0.5, curve: exponential }", [0.0, 2.0, 4.0, 2.0, 1.0]),
        (
            "{ from: 4, steps: [{ at: 0.5, to: 2 }, { At: '0.6', to: 3 }] }",
            [4.0, 4.0, 2.0, 3.0, 3.0],
        ),
        ("{ from: 4, warmup: 0.5, steps: [{ at: 1, to: 1 }] }", [0.0, 2.0, 4.0, 4.0, 1.0]),
        (
            "{ from: 0, curve: linear, steps: [{ at: 0.5, to: 2 }, { at: 1, to: 6 }] }",
            [0.0, 1.0, 2.0, 4.0, 6.0],
        ),
    ] {
        let config = config(text).unwrap();
        assert_eq!(Config::parse(&config.to_yaml()).unwrap(), config);
        let schedule: Schedule =
            serde_json::from_value(config.get("ppo.learning_rate").unwrap()).unwrap();
        let traced = jit(|progress| schedule.trace(&progress))(Array::from(progress));
        for values in [traced, Array::from(progress.map(|at| schedule.at(at)))] {
            let error = (&values - Array::from(expected)).abs().max().item::<f64>();
            assert!(error < 1e-6, "{text}: {values}");
        }
    }
}

#[test]
fn a_schedule_that_cannot_work_is_refused_by_its_key() {
    for (text, cause) in [
        (
            "{ from: 1, steps: [{ at: 0.5, to: 2 }, { at: 0.4, to: 3 }] }",
            "`ppo.learning_rate.steps.1.at` is 0.4",
        ),
        ("{ from: 1, steps: [{ at: 50000, to: 2 }] }", "`ppo.learning_rate.steps.0.at` is 50000"),
        ("{ from: 1, to: 0, steps: [] }", "has no `to`"),
        ("{ from: 1, to: 0, curve: cos }", "cosine"),
        (
            "{ from: 1, to: 0, curve: exponential }",
            "`ppo.learning_rate.to` is 0, but an exponential",
        ),
        ("{ from: 1, to: 0, warmup: 1000 }", "`ppo.learning_rate.warmup` is 1000"),
        ("{ from: 1, to: 0, warmup: 0.5, over: 0.2 }", "`ppo.learning_rate.over` is 0.2"),
        (&format!("{{ from: 1, steps: [{}] }}", "{ at: 1, to: 1 },".repeat(33)), "32 is the most"),
    ] {
        let error = config(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    let learnt = "{ env: Pendulum-v1, algorithm: sac, sac: { temperature: { from: 1, to: 0.1 } } }";
    assert!(Config::parse(learnt).unwrap_err().to_string().contains("`learn_temperature: false`"));
}

/// A step at the start of the run must act as its value does, and a later step must act differently.
#[test]
fn every_coefficient_follows_its_schedule() {
    let on_policy = "rollout_steps: 8";
    let off_policy = "batch_size: 8, warmup_steps: 8, train_every: 8";
    let fixed = &format!("{off_policy}, learn_temperature: false");
    let online = "batch_size: 8, online: { warmup_steps: 8, train_every: 8 }";
    for (algorithm, section, key) in [
        ("ppo", on_policy, "entropy_coef"),
        ("ppo", on_policy, "value_coef"),
        ("ppo", on_policy, "gae_lambda"),
        ("a2c", on_policy, "gae_lambda"),
        ("a2c", on_policy, "entropy_coef"),
        ("reinforce", on_policy, "entropy_coef"),
        ("pqn", on_policy, "lambda"),
        ("sac", off_policy, "tau"),
        ("sac", off_policy, "target_entropy"),
        ("sac", fixed, "temperature"),
        ("tqc", fixed, "temperature"),
        ("crossq", fixed, "temperature"),
        ("crossq", off_policy, "target_entropy"),
        ("xqc", off_policy, "tau"),
        ("xqc", off_policy, "target_entropy"),
        ("td3", off_policy, "tau"),
        ("td3", off_policy, "target_noise"),
        ("td3", off_policy, "target_noise_clip"),
        ("td3", off_policy, "noise.gaussian.std"),
        ("iql", online, "tau"),
        ("iql", online, "expectile"),
        ("iql", online, "beta"),
    ] {
        let env = if algorithm == "pqn" { "CartPole-v1" } else { "Pendulum-v1" };
        let yaml = format!(
            "{{ env: {env}, algorithm: {algorithm}, total_steps: 128, num_envs: 4, \
             network: {{ hidden: [8] }}, {algorithm}: {{ {section} }} }}"
        );
        let weights = |value: &str| {
            let config =
                Config::parse(&yaml).unwrap().with(&[&format!("{algorithm}.{key}={value}")]);
            let mut trainer = config.unwrap().trainer(1).unwrap();
            while !trainer.is_finished() {
                trainer.step().unwrap();
            }
            let policy = trainer.policy();
            let leaves = tree::leaves(&(policy.actor, policy.critic));
            Array::concatenate(&Vec::from_iter(leaves.iter().map(|it| it.reshape([-1]))), 0)
        };
        let step_at =
            |at| weights(&format!("{{ from: 0.75, steps: [{{ at: {at}, to: 0.125 }}] }}"));
        let constant = weights("0.125");
        let [at_once, later] =
            [0.0, 0.5].map(|at| (step_at(at) - &constant).abs().max().item::<f32>());
        assert!(
            at_once < 1e-6 && later > 10.0 * at_once,
            "{algorithm}.{key}: {at_once} and {later}"
        );
    }
}
