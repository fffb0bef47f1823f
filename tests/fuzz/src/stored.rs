//! The readers of what keyfold itself writes.

use keyfold::array::random::Replacement;
use keyfold::envs::VecEnv;
use keyfold::prelude::*;
use keyfold::rl::replay::WeightScale;
use keyfold::rl::{Player, Policy, Snapshot};
use keyfold::{Config, export};
use sha2::{Digest, Sha256};

use crate::sealed::{loosen, seal};
use crate::{chosen, file_of, for_each_config, written};

/// What is not in the loose form is read as it stands.
fn snapshot_file(format: &str, input: &[u8]) -> tempfile::NamedTempFile {
    file_of(seal(format, input).as_deref().unwrap_or(input))
}

fn with_whole_files(file: impl Fn(&Config) -> Vec<u8>) -> Vec<Vec<u8>> {
    [for_each_config(|config| loosen(&file(config))), for_each_config(file)].concat()
}

pub fn checkpoint(input: &[u8]) -> bool {
    let Some((config, input)) = chosen(input) else { return false };
    let Ok(snapshot) = Snapshot::load(snapshot_file("checkpoint", input)) else { return false };
    let mut trainer = config.trainer(1).unwrap();
    _ = trainer.init_from(&snapshot);
    let is_restored = trainer.restore(&snapshot).is_ok();
    if is_restored && !trainer.is_finished() && trainer.step().is_ok() {
        trainer.take_metrics();
        _ = trainer.snapshot();
    }
    is_restored
}

pub fn checkpoint_samples() -> Vec<Vec<u8>> {
    with_whole_files(|config| {
        let mut trainer = config.trainer(1).unwrap();
        trainer.step().unwrap();
        written(|path| trainer.snapshot().unwrap().save(path))
    })
}

pub fn policy(input: &[u8]) -> bool {
    let Some((config, input)) = chosen(input) else { return false };
    let Ok(policy) = Policy::load(snapshot_file("policy", input)) else { return false };
    _ = (export::to_onnx(&policy), export::to_c(&policy, "policy"));
    let envs = VecEnv::new(&config.env_factory(), 2, Key::new(0)).unwrap();
    if policy.check(envs.observations()).is_ok() {
        _ = Player::new(policy.clone()).act(envs.observations(), envs.starts());
        _ = Player::new(policy).sampling(Key::new(0)).act(envs.observations(), envs.starts());
    }
    true
}

pub fn policy_samples() -> Vec<Vec<u8>> {
    with_whole_files(|config| written(|path| config.trainer(1).unwrap().policy().save(path)))
}

fn example() -> Transition {
    Transition::like(Array::zeros([1]), Array::from(0))
}

fn add_steps(buffer: &mut ReplayBuffer, count: u8) {
    for (step, env) in (0..count).zip((0..2).cycle()) {
        let observation = [f32::from(step)];
        let next_observation = [f32::from(step + 2)];
        let terminated = step % 7 == 6;
        let truncated = step % 9 == 8;
        let step = Transition {
            observation,
            action: 1,
            reward: 1.0,
            next_observation,
            terminated,
            truncated,
        };
        _ = buffer.add_to(env, step);
    }
}

/// The input is a file without its checksum.
pub fn buffer(input: &[u8]) -> bool {
    let file = file_of(&[input, &Sha256::digest(input)].concat());
    let Ok(mut buffer) = ReplayBuffer::load(&file, &example()) else { return false };
    for round in 0..2 {
        _ = buffer.get(&buffer.handles().collect::<Vec<_>>());
        if let Ok(sample) = buffer.sample(Key::new(round), 3) {
            _ = buffer.update_priorities(&sample.handles, &[0.5, 0.0, 2.0]);
        }
        add_steps(&mut buffer, 11);
    }
    true
}

pub fn buffer_samples() -> Vec<Vec<u8>> {
    let plain = || ReplayConfig::new(8);
    let configs = [
        plain(),
        plain().prioritized(0.6, 0.4).weight_scale(WeightScale::Buffer),
        plain().num_envs(2).n_step(2, 0.9).prioritized(1.0, 1.0).observations_once(),
        plain().num_envs(2).trajectories(3).replacement(Replacement::Without),
        plain().observations_once().replacement(Replacement::Without),
    ];
    let sample = |config: ReplayConfig| {
        let mut buffer = config.build(&example()).unwrap();
        add_steps(&mut buffer, 19);
        let file = written(|path| buffer.save(path));
        file[..file.len() - Sha256::output_size()].to_vec()
    };
    configs.map(sample).into()
}
