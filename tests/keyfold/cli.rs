use std::fs;

use assert_cmd::Command;
use keyfold::Config;
use serde_json::Value;
use tempfile::tempdir;

use crate::{exit, json_lines, keyfold, results, short_run};

/// What a command that exits with 2 says.
fn refusal(command: &mut Command) -> String {
    String::from_utf8_lossy(&command.assert().code(2).stdout("").get_output().stderr).into_owned()
}

#[test]
fn the_cartpole_preset_solves_cartpole() {
    let folder = tempdir().unwrap();
    let result = &results(keyfold(folder.path()).args(["train", "ppo_cartpole", "--json"]))[0];
    assert!(result["eval_return"].as_f64().unwrap() >= 475.0, "{result}");
}

#[test]
fn without_jit_the_same_algorithm_learns() {
    let folder = tempdir().unwrap();
    let arguments = ["--no-jit", "--set", "total_steps=10_000", "--set", "eval.episodes=10"];
    let result = &results(&mut short_run(folder.path(), &arguments))[0];
    // Acting at random earns about 22.
    assert!(result["eval_return"].as_f64().unwrap() > 100.0, "{result}");
    assert!(
        fs::read_to_string(folder.path().join("runs/ppo_cartpole-1/seed-0/manifest.json"))
            .unwrap()
            .contains("\"jit\": false")
    );
}

#[test]
fn a_run_leaves_its_config_manifest_metrics_and_policy() {
    let folder = tempdir().unwrap();
    let result =
        &results(&mut short_run(folder.path(), &["--seed", "7", "--set", "log.every=1000"]))[0];
    let keys = result.as_object().unwrap().keys().map(String::as_str);
    // Only some results have a sampled score.
    let keys = Vec::from_iter(keys.filter(|key| *key != "sampled_return"));
    assert_eq!(
        keys,
        ["run", "seed", "steps", "seconds", "steps_per_second", "eval_return", "digest"]
    );

    let run = folder.path().join(result["run"].as_str().unwrap());
    assert!(run.ends_with("runs/ppo_cartpole-1/seed-7"));
    let manifest: Value =
        serde_json::from_str(&fs::read_to_string(run.join("manifest.json")).unwrap()).unwrap();
    assert!(
        manifest["result"]["digest"] == result["digest"]
            && manifest["program"]["build"].is_string()
    );
    let metrics = json_lines(&fs::read_to_string(run.join("metrics.jsonl")).unwrap());
    assert_eq!(
        metrics.iter().map(|line| line["step"].as_u64().unwrap()).collect::<Vec<_>>(),
        [1024, 2048]
    );
    assert_eq!(metrics[1]["eval/mean_reward"], result["eval_return"]);
    assert!(metrics[0]["train/approx_kl"].is_f64() && metrics[0]["rollout/ep_rew_mean"].is_f64());
    keyfold::rl::Policy::load(run.join("policy.safetensors")).unwrap();

    assert_eq!(Config::load(run.join("config.yaml"), &[]).unwrap().get("seed").unwrap(), 7);
    let again =
        &results(keyfold(folder.path()).args(["train", "--json"]).arg(run.join("config.yaml")))[0];
    assert_eq!(again["digest"], result["digest"]);
}

#[test]
fn a_run_is_never_overwritten() {
    let folder = tempdir().unwrap();
    for expected in ["runs/ppo_cartpole-1/seed-0", "runs/ppo_cartpole-2/seed-0"] {
        assert_eq!(
            results(&mut short_run(folder.path(), &[]))[0]["run"]
                .as_str()
                .unwrap()
                .replace('\\', "/"),
            expected
        );
    }
    results(&mut short_run(folder.path(), &["--out", "study", "--seed", "1"]));
    assert!(
        refusal(&mut short_run(folder.path(), &["--out", "study", "--seeds", "0..3"]))
            .contains("seed-1 exists already")
    );
    assert!(!folder.path().join("study/seed-0").exists());
    results(&mut short_run(folder.path(), &["--out", "study", "--seed", "2"]));
}

#[test]
fn bad_input_exits_with_2_before_anything_is_written() {
    let folder = tempdir().unwrap();
    fs::write(
        folder.path().join("typo.yaml"),
        "env: CartPole-v1\nalgorithm: ppo\nppo:\n  cilp: 0.1\n",
    )
    .unwrap();
    let train = |config: &str| refusal(keyfold(folder.path()).args(["train", config]));
    assert_eq!(
        train("typo.yaml"),
        "error: typo.yaml:4: `ppo.cilp` is not a key; did you mean `clip`?\n"
    );
    assert!(train("ppo_cartpol").contains("no such file or preset; did you mean `ppo_cartpole`?"));
    assert!(train(".").contains("this is a folder"));
    for (arguments, message) in [
        (
            &["--set", "ppo.gamma=2"][..],
            "--set ppo.gamma=2: `ppo.gamma` is 2, but must be from 0 to 1",
        ),
        (&["--set", "clip"], "KEY=VALUE"),
        (&["--seeds", "3..3"], "the end is excluded"),
        (&["--seeds", "0..99999999999"], "100000 seeds are the most"),
        (&["--seed", "1", "--seeds", "0..2"], "cannot be used with"),
        (&["--threads", "0"], "--threads"),
        (&["--out", "typo.yaml/runs"], "cannot write typo.yaml"),
    ] {
        let said = refusal(&mut short_run(folder.path(), arguments));
        assert!(said.contains(message), "{said}");
    }
    assert!(
        refusal(short_run(folder.path(), &[]).env("KEYFOLD_SIMD", "mmx"))
            .contains("KEYFOLD_SIMD is `mmx`")
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_device_that_is_not_there_is_refused_with_the_remedy() {
    let folder = tempdir().unwrap();
    let said = refusal(&mut short_run(folder.path(), &["--device=cuda:200"]));
    // What a build with CUDA says is in `tests/gpu`.
    assert_eq!(said.contains("--features cuda"), !cfg!(feature = "cuda"), "{said}");
    assert!(
        refusal(&mut short_run(folder.path(), &["--device=gpu"]))
            .contains("write cpu, cuda, cuda:1 or wgpu")
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    assert!(
        keyfold(folder.path())
            .arg("devices")
            .assert()
            .success()
            .get_output()
            .stdout
            .starts_with(b"cpu:0")
    );
}

#[test]
fn a_run_that_diverges_exits_with_1() {
    let folder = tempdir().unwrap();
    let said = exit(&mut short_run(folder.path(), &["--set", "ppo.learning_rate=1e38"]), 1);
    assert!(
        said.contains("training diverged by step 512: `train/") && said.contains("_loss` is NaN"),
        "{said}"
    );
    // Here the parameters stay finite, and the actions do not.
    let huge = [
        "train",
        "ppo_pendulum",
        "--set=ppo={}",
        "--set=ppo={optimizer: sgd, learning_rate: 1e30, epochs: 1, minibatches: 1}",
        "--set=network.activation=relu",
    ];
    assert!(
        exit(keyfold(folder.path()).args(huge), 1)
            .contains("training diverged by step 1024: an action is")
    );
    let said = exit(
        keyfold(folder.path()).args(["train", "sac_pendulum", "--set=sac.learning_rate=1e38"]),
        1,
    );
    assert!(said.contains("training diverged") && said.contains("_loss` is"), "{said}");
}

#[test]
fn eval_scores_either_policy_greedily_or_not_and_in_a_changed_environment() {
    let folder = tempdir().unwrap();
    results(&mut short_run(folder.path(), &["--out=.", "--set=total_steps=8000"]));
    let eval = |arguments: &[&str]| {
        results(keyfold(folder.path()).args(["eval", "seed-0", "--json"]).args(arguments)).remove(0)
    };
    let greedy = eval(&["--episodes=16"]);
    let [mean, std, high] = [&greedy["eval_return"], &greedy["std"], &greedy["interval"][1]]
        .map(|value| value.as_f64().unwrap());
    assert!((high - (mean + 1.96 * std / 4.0)).abs() < 1e-9);
    // The only evaluation was of the final policy.
    assert_eq!(eval(&["--episodes=16", "--best"]), greedy);
    assert_ne!(eval(&["--episodes=16", "--sampled"]), greedy);
    let short = eval(&["--set", "env_options.max_episode_steps=5"]);
    assert!(short["eval_return"] == 5.0 && short["std"] == 0.0);
    for (arguments, message) in [
        ("--set=ppo.clip=0.1", "only `env`"),
        ("--set=env_options.g=1", "is not a key"),
        ("--episodes=0", "--episodes"),
    ] {
        assert!(
            refusal(keyfold(folder.path()).args(["eval", "seed-0", arguments])).contains(message)
        );
    }
}

#[test]
fn every_preset_is_listed_and_valid_and_every_command_has_help() {
    let print = |arguments: &[&str]| {
        String::from_utf8(
            keyfold(".".as_ref()).args(arguments).assert().success().get_output().stdout.clone(),
        )
        .unwrap()
    };
    let list = print(&["list"]);
    for (name, is_pythons) in crate::presets() {
        let line = list.lines().find(|line| line.split_whitespace().next() == Some(&name)).unwrap();
        assert_eq!(line.ends_with("needs the Python package"), is_pythons, "{name}");
        if !is_pythons {
            let algorithm = Config::load(&name, &[]).unwrap().get("algorithm").unwrap();
            assert!(name.starts_with(algorithm.as_str().unwrap()));
        }
    }
    assert!(list.contains("Box([3]) -> Box([1]), at most 200 steps"));
    assert!(print(&["completions", "bash"]).contains("--init-from"));
    for command in ["train", "resume", "reproduce", "eval", "match", "render", "record", "export"] {
        assert!(print(&[command, "--help"]).contains(&format!("  keyfold {command} ")));
    }
}

#[test]
fn a_profile_leads_with_the_phases_and_goes_on_to_the_kernels() {
    let folder = tempdir().unwrap();
    for preset in ["ppo_cartpole", "dqn_cartpole"] {
        let arguments = ["profile", preset, "--set", "total_steps=2048"];
        let output = keyfold(folder.path()).args(arguments).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let phases = text.lines().zip(["environment", "acting", "learning", "the rest"]);
        let share = |(line, phase): (&str, &str)| {
            let (share, name) = line.split_once('%').unwrap();
            assert!(name.trim().starts_with(phase), "{text}");
            share.trim().parse().unwrap()
        };
        let shares: Vec<f64> = phases.map(share).collect();
        assert!((shares.iter().sum::<f64>() - 100.0).abs() <= 0.21, "{text}");
        assert!(shares[2] > 0.0 && text.contains("matmul f32["), "{text}");
    }
}
