//! Digests of the user's code in a run. A config names that code, but does not hold it.

use std::collections::BTreeMap;

use keyfold_array::prelude::*;
use keyfold_array::{TracedFunction, eval_shape};
use keyfold_envs::ArrayEnvs;
use keyfold_rl::agents::MultiAgent;
use keyfold_rl::nn::{Inputs, Memory, Role};
use keyfold_rl::ppo::Terms;
use keyfold_rl::{Algorithm, AnyAlgorithm, PpoConfig, SettingError, Task};

use super::Config;
use crate::Python;
use crate::run::sha256;

/// The SHA-256 of what each of a custom `network`, `loss` and `env` computes.
pub(crate) type CodeDigests = BTreeMap<String, String>;

/// The key of the digest of a C library's file.
pub(crate) const LIBRARY: &str = "library";

impl Config {
    /// Traces the user's code, and so finds its mistakes before a run begins.
    pub(super) fn code_digests(
        &self,
        algorithm: &AnyAlgorithm,
        task: &Task,
    ) -> Result<CodeDigests, SettingError> {
        // The tasks of several policies are alike enough that the first shows any change of the code.
        let first_group = MultiAgent::tasks(task).ok().and_then(|tasks| tasks.into_iter().next());
        let task = first_group.as_ref().unwrap_or(task);
        let of_role = |role| task.setup.network.fingerprint(task.body_spec(role));
        let network =
            of_role(Role::Actor).zip(of_role(Role::Critic)).map(|(it, other)| [it, other].concat());
        let python = self.registry.python.as_deref().filter(|python| python.has_loss());
        let loss = python.map(|python| self.trace_loss(python, algorithm, task)).transpose()?;
        let env = task
            .arrays
            .as_ref()
            .filter(|_| self.env.is_pythons_arrays)
            .map(|envs| trace_env(envs, task));
        let library = self.env.library.as_ref().and_then(|path| std::fs::read(path).ok());
        let all =
            [("network", network), ("loss", loss), ("env", env), (LIBRARY, library)].into_iter();
        Ok(all.filter_map(|(part, bytes)| Some((part.to_owned(), sha256(&bytes?)))).collect())
    }

    fn trace_loss(
        &self,
        python: &dyn Python,
        algorithm: &AnyAlgorithm,
        task: &Task,
    ) -> Result<Vec<u8>, SettingError> {
        let name = &self.algorithm.name;
        let refusal =
            |problem: String| SettingError::new("algorithm", format!("is `{name}`, {problem}"));
        let config: PpoConfig = serde_json::from_value(self.algorithm.options.clone())
            .ok()
            .filter(|_| name == "ppo")
            .ok_or_else(|| refusal("but `loss` changes the loss of `ppo` alone".into()))?;
        let state = algorithm
            .init(Key::new(0))
            .map_err(|error| refusal(format!("which failed: {error}")))?;
        let policy = algorithm.policy(&state);

        // The loss gets the shapes of a real minibatch, in case it counts on them.
        let rollout_steps = config.common.rollout_steps;
        let steps = if policy.is_recurrent() {
            rollout_steps * task.columns()
        } else {
            task.check_rollout(rollout_steps)?
        };
        let rows = config.minibatch_size.map_or(steps / config.minibatches, |size| size.min(steps));
        let batch = if policy.is_recurrent() {
            vec![rollout_steps, rows / rollout_steps]
        } else {
            vec![rows]
        };
        let terms = eval_shape(|()| {
            let with_axis = |len: usize| [&batch[..], &[len]].concat();
            let mut inputs =
                Inputs::from(Array::zeros(with_axis(task.body_spec(Role::Actor).inputs)));
            inputs.mask =
                task.has_masks.then(|| Array::full(with_axis(task.action_space.choices()), true));
            let memory = policy
                .first_state(&batch[1..])
                .map(|it| Memory::new(it, Array::full(&batch[..], false)));
            Terms::zeros(policy.acting_networks().act(inputs.with_memory(memory)).distribution())
        })(());

        let mut failure = None;
        let traced = TracedFunction::new(&tree::leaves(&terms), |leaves| {
            let loss = python.loss(tree::with_leaves(&terms, leaves), &config);
            // Metrics change no result, so a run may continue with others.
            Vec::from_iter(loss.map(|(loss, _)| loss).map_err(|error| failure = Some(error)))
        });
        match failure {
            Some(error) => Err(refusal(format!("whose `loss` failed: {error}"))),
            None => Ok(traced.fingerprint()),
        }
    }
}

fn trace_env(envs: &ArrayEnvs, task: &Task) -> Vec<u8> {
    let space = task.action_space.flat();
    let actions = Array::zeros_as([&[1], &space.shape()[..]].concat(), space.dtype());
    let examples = (Key::new(0).split::<2>(), actions);
    let traced = TracedFunction::new(&tree::leaves(&examples), |leaves| {
        let ([for_reset, for_step], actions) = tree::with_leaves(&examples, leaves);
        tree::leaves(&envs.step(envs.reset(for_reset, 1), &actions, for_step))
    });
    traced.fingerprint()
}
