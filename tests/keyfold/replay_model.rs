//! Every kind of buffer against a naive model of it.

use std::collections::{BTreeSet, HashMap};

use keyfold::array::random::Replacement;
use keyfold::prelude::*;
use keyfold::rl::replay::Draws;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

#[derive(Clone, Copy, Debug)]
enum Window {
    Step,
    Fold(usize),
    Trajectory(usize),
}

type Record = Transition<[i32; 2], i32, f32, bool>;

/// Every step ever added, by environment. A step's action is its serial number.
struct Model {
    steps: Vec<Vec<Record>>,
    kept: usize,
    window: Window,
}

impl Model {
    /// Each complete window's records and discount.
    fn windows(&self) -> Vec<(Vec<Record>, f32)> {
        let ends = |step: &Record| step.terminated || step.truncated;
        let window_at = |rest: &[Record]| {
            let episode = &rest[..rest.iter().position(ends).map_or(rest.len(), |at| at + 1)];
            let alive = |last: &Record| f32::from(!last.terminated);
            match self.window {
                Window::Step => Some((vec![rest[0]], 0.5 * alive(&rest[0]))),
                Window::Trajectory(length) => {
                    let steps = episode.get(..length)?;
                    Some((steps.to_vec(), alive(&steps[length - 1]) * 0.5f32.powi(length as i32)))
                }
                Window::Fold(n) => {
                    let steps = episode.get(..n).or(ends(episode.last()?).then_some(episode))?;
                    let last = steps.last()?;
                    let reward = steps.iter().rfold(0.0, |later, step| step.reward + 0.5 * later);
                    let folded = Record {
                        observation: rest[0].observation,
                        action: rest[0].action,
                        reward,
                        ..*last
                    };
                    Some((vec![folded], alive(last) * 0.5f32.powi(steps.len() as i32)))
                }
            }
        };
        let of_env = |steps: &'_ Vec<Record>| {
            (steps.len().saturating_sub(self.kept)..steps.len())
                .filter_map(|at| window_at(&steps[at..]))
                .collect::<Vec<_>>()
        };
        self.steps.iter().flat_map(of_env).collect()
    }
}

fn windows_of(sample: &Sample<Transition>) -> Vec<(Vec<Record>, f32)> {
    let batch = &sample.batch;
    let pair = |array: &Array, row: usize| array.as_slice::<i32>().as_chunks().0[row];
    let record = |row: usize| Record {
        observation: pair(&batch.observation, row),
        action: batch.action.as_slice()[row],
        reward: batch.reward.as_slice()[row],
        next_observation: pair(&batch.next_observation, row),
        terminated: batch.terminated.as_slice()[row],
        truncated: batch.truncated.as_slice()[row],
    };
    let length = batch.action.size() / sample.handles.len().max(1);
    let window = |(at, &discount): (usize, &f32)| {
        ((at * length..(at + 1) * length).map(record).collect(), discount)
    };
    sample.discounts.as_slice().iter().enumerate().map(window).collect()
}

fn windows() -> impl Strategy<Value = Window> {
    prop_oneof![
        Just(Window::Step),
        (1..5usize).prop_map(Window::Fold),
        (1..5usize).prop_map(Window::Trajectory)
    ]
}

/// An environment to add to or else all of them, how the step ends, and a priority.
type Event = (usize, i32, u8);

#[test]
fn a_buffer_holds_the_windows_and_priorities_of_its_model() {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let events = prop::collection::vec((0..4usize, 0..12, 0..6u8), 1..150);
    let cases = ((windows(), 1..4usize, 4..40usize), any::<[bool; 3]>(), events);
    let mut runner = TestRunner::new(config);
    runner.run(&cases, |(sizes, options, events)| compare(sizes, options, events)).unwrap();
}

fn compare(
    (window, envs, share): (Window, usize, usize),
    [prioritized, once, distinct]: [bool; 3],
    events: Vec<Event>,
) -> Result<(), TestCaseError> {
    let mut config = ReplayConfig::new(envs * share).num_envs(envs);
    config = match window {
        Window::Step => config.gamma(0.5),
        Window::Fold(n) => config.n_step(n, 0.5),
        Window::Trajectory(length) => config.trajectories(length).gamma(0.5),
    };
    config = if prioritized { config.prioritized(1.0, 1.0) } else { config };
    config = if once { config.observations_once() } else { config };
    config = config.replacement(if distinct { Replacement::Without } else { Replacement::With });
    let example = Transition::like(Array::from([0, 0]), Array::from(0));
    let mut buffer = config.build(&example).unwrap();
    let rings = if once || matches!(window, Window::Fold(2..) | Window::Trajectory(2..)) {
        envs
    } else {
        1
    };
    let mut model = Model { steps: vec![Vec::new(); rings], kept: envs * share / rings, window };

    let mut key = Key::new(0);
    let mut serial = 0;
    let mut seen = vec![0; envs];
    let mut priorities = HashMap::new();
    let mut top = 1.0f32;
    let mut late = Vec::new();
    for (target, ending, priority) in events {
        let mut next = |env: usize| {
            serial += 1;
            let terminated = (ending + env as i32) % 12 < 2;
            let truncated = (1..3).contains(&((ending + env as i32) % 12));
            let observation = [env as i32, seen[env]];
            let next_observation = [env as i32, seen[env] + 1];
            // Now and then an observation jumps with no episode's end to explain it.
            seen[env] += if terminated || truncated || ending == 11 { 100 } else { 1 };
            let record = Record {
                observation,
                action: serial,
                reward: priority.into(),
                next_observation,
                terminated,
                truncated,
            };
            model.steps[env % rings].push(record);
            record
        };
        if target < envs {
            buffer.add_to(target, next(target)).unwrap();
        } else {
            let as_arrays = |it: Record| Transition::<Array> {
                observation: it.observation.into(),
                action: it.action.into(),
                reward: it.reward.into(),
                next_observation: it.next_observation.into(),
                terminated: it.terminated.into(),
                truncated: it.truncated.into(),
            };
            buffer
                .add_batch(tree::stack(
                    &(0..envs).map(&mut next).map(as_arrays).collect::<Vec<_>>(),
                ))
                .unwrap();
        }

        let expected = model.windows();
        let handles = buffer.handles().collect::<Vec<_>>();
        prop_assert_eq!(&windows_of(&buffer.get(&handles).unwrap()), &expected);
        let masses: Vec<f32> = expected
            .iter()
            .map(|window| *priorities.entry(window.0[0].action).or_insert(top))
            .collect();
        let total = masses.iter().sum::<f32>();
        let drawable = masses.iter().filter(|&&mass| mass > 0.0).count();
        for (&handle, mass) in handles.iter().zip(masses) {
            prop_assert_eq!(
                buffer.probability(handle),
                Some(f64::from(mass) / f64::from(total).max(1.0))
            );
        }
        prop_assert_eq!(buffer.can_sample(drawable + 1), drawable > 0 && !distinct);
        let Ok(sample) = buffer.sample(key.fresh(), drawable) else {
            prop_assert_eq!(drawable, 0);
            continue;
        };
        let drawn = windows_of(&sample);
        prop_assert!(
            drawn
                .iter()
                .all(|window| expected.contains(window) && priorities[&window.0[0].action] > 0.0)
        );
        prop_assert!(!distinct || sample.handles.iter().collect::<BTreeSet<_>>().len() == drawable);

        // Updates arrive late, so some find their window gone.
        late.push((sample.handles[0], drawn[0].0[0].action));
        if prioritized && late.len() > 6 {
            let (handle, action) = late.remove(0);
            buffer.update_priorities(&[handle], &[priority.into()]).unwrap();
            if expected.iter().any(|window| window.0[0].action == action) {
                priorities.insert(action, priority.into());
                top = top.max(priority.into());
            }
        }
    }

    let folder = tempfile::tempdir().unwrap();
    buffer.save(folder.path().join("buffer")).unwrap();
    let mut loaded = ReplayBuffer::load(folder.path().join("buffer"), &example).unwrap();
    for action in 0..6 {
        let record = Record {
            observation: [0; 2],
            action,
            reward: 1.0,
            next_observation: [0; 2],
            terminated: false,
            truncated: false,
        };
        let [ours, theirs] = [&mut buffer, &mut loaded].map(|buffer| {
            buffer.add_to(0, record).unwrap();
            buffer.sample(Key::new(1), 2).ok()
        });
        prop_assert_eq!(&ours, &theirs);
        let Some(sample) = ours else { continue };
        let rows = sample.batch.action.size();
        let mut actions = vec![0; rows];
        let mut flags = vec![false; rows];
        let mut draws = Draws::new(2);
        let targets = (
            vec![0; 2 * rows],
            &mut actions,
            vec![0f32; rows],
            vec![0; 2 * rows],
            &mut flags,
            vec![false; rows],
        );
        loaded.sample_into(Key::new(1), targets, &mut draws).unwrap();
        prop_assert_eq!(
            (&actions[..], &flags[..]),
            (sample.batch.action.as_slice(), sample.batch.terminated.as_slice())
        );
        prop_assert_eq!(
            (draws.weights(), draws.handles()),
            (sample.weights.as_slice(), &sample.handles[..])
        );
    }
    Ok(())
}
