//! `keyfold list` and `keyfold completions`.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use keyfold_array::Key;
use keyfold_envs::VecEnv;

use crate::python::PREFIXES;
use crate::{EnvEntry, Registry};

fn describe(env: &EnvEntry) -> String {
    let made = env.factory().ok().and_then(|factory| VecEnv::new(&factory, 1, Key::new(0)).ok());
    let facts = [
        made.map(|envs| match envs.agents() {
            Some(agents) => agents.to_string(),
            None => format!("{} -> {}", envs.observation_space(), envs.action_space()),
        }),
        env.max_episode_steps().map(|steps| format!("at most {steps} steps")),
        env.reward_threshold().map(|score| format!("solved at {score}")),
    ];
    format!("{:<30}  {}", env.id(), facts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn preset((name, yaml): &(String, String)) -> String {
    let is_pythons = PREFIXES.iter().any(|prefix| yaml.contains(&format!("env: {prefix}:")));
    if is_pythons { format!("{name:<30}  needs the Python package") } else { name.clone() }
}

pub(super) fn list(registry: &Registry) -> String {
    let sections: [(_, Vec<String>); 4] = [
        (
            "Environments",
            registry
                .envs()
                .map(describe)
                .chain(registry.prefixes().map(|prefix| match prefix {
                    "c" => "c:PATH".into(),
                    "pettingzoo" => "pettingzoo:MODULE".into(),
                    _ => format!("{prefix}:ID"),
                }))
                .collect(),
        ),
        ("Algorithms", registry.algorithms.iter().map(|part| part.name.clone()).collect()),
        ("Networks", registry.networks.iter().map(|part| part.name.clone()).collect()),
        ("Presets", registry.presets.iter().map(preset).collect()),
    ];
    sections.map(|(title, lines)| format!("{title}\n  {}", lines.join("\n  "))).join("\n\n")
}

/// The script completes the name that the program was started by, which differs if a user's program
/// adds parts.
pub(super) fn completions(shell: Shell, program: &Path) -> String {
    let name = program.file_stem().unwrap_or_default().to_string_lossy();
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::Arguments::command(), name, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
