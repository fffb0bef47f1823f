//! Recording a run's policy as a dataset.

use std::fs;
use std::path::Path;

use keyfold_array::{Array, Key};
use keyfold_envs::{Interface, Observations, VecEnv};
use keyfold_rl::TrainError;
use serde_json::json;

use super::play::{PLAYED, Players, patiently};
use super::{PlayOptions, Run, RunError, Watcher, write_error};
use crate::ConfigError;
use crate::python::INSTALL;

impl Run {
    /// As `keyfold record`. `out` becomes a Minari dataset, complete or not at all. The share
    /// `random` of its episodes, spread evenly, have uniformly random actions.
    #[doc(hidden)]
    pub fn record(
        &self,
        out: &Path,
        (episodes, random): (usize, f64),
        options: &PlayOptions,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        let refusal = |problem| ConfigError { place: out.display().to_string(), problem };
        let python = self.config.registry.python.as_ref();
        let python = python.ok_or_else(|| refusal(format!("writing a dataset {INSTALL}")))?;
        if out.exists() && fs::read_dir(out).map_or(true, |mut entries| entries.next().is_some()) {
            return Err(
                refusal("it exists already; name a new folder for the dataset".into()).into()
            );
        }
        let can_change = [&PLAYED[..], &["eval.max_steps"]].concat();
        let (config, key, Players::One(mut player)) =
            self.prepare(options, &can_change, watcher)?
        else {
            return Err(refusal(
                "a dataset holds one agent's episodes, and the run has several agents".into(),
            )
            .into());
        };
        let own = config.own_evaluation_factory();
        let envs = VecEnv::new(own, 1, Key::new(0)).map_err(TrainError::from)?;
        let [observations, actions] =
            [envs.observation_space(), envs.action_space()].map(Clone::clone);
        let interface = envs
            .interface()
            .map_or_else(|| Interface::of(&observations, &actions), |it| (**it).clone());
        drop(envs);

        let out = std::path::absolute(out).map_err(write_error(out))?;
        let parent = out.parent().unwrap_or(&out);
        fs::create_dir_all(parent).map_err(write_error(parent))?;
        let draft = tempfile::tempdir_in(parent).map_err(write_error(parent))?;
        let about =
            json!({ "out": out.to_string_lossy(), "config": config.to_json(), "random": random });
        let add = python.write_dataset(
            &draft.path().join("data"),
            &interface,
            [&observations, &actions],
            &about,
        );
        let factory = config
            .as_the_agent_sees(&own.recording(add.map_err(|cause| refusal(cause.to_string()))?));

        let mut plan = config.evaluation_plan();
        plan.episodes = episodes;
        plan.num_envs = 1;
        plan.longest_seen = self.longest_episode();
        let mut continues = patiently(watcher);
        let mut action_key = key.clone().fold_in(1);
        let mut begun = 0.0;
        let act = |seen: &Observations, starts: &Array| {
            begun += f64::from(starts.as_slice::<bool>()[0]);
            let is_random = (begun * random).floor() > ((begun - 1.0) * random).floor();
            continues().then(|| match (is_random, &seen.mask) {
                (false, _) => player.act(seen, starts),
                (true, None) => actions.sample(action_key.fresh(), 1),
                (true, Some(mask)) => actions.sample_allowed(action_key.fresh(), mask),
            })
        };
        plan.play(&factory, key, act).map_err(TrainError::from)?.ok_or(RunError::Stopped(0))?;
        keyfold_backend::rename_with_retries(draft.path(), &out).map_err(write_error(&out))?;
        _ = draft.keep();
        Ok(())
    }
}
