//! Assigns a graph of steps to two cores, by trying moves on a model of their costs.

use std::cmp::Reverse;

use super::tasks::Task;

/// The cycles until one core learns that the other has finished a step.
const LATENCY: usize = 400;
/// How fast memory moves from one core's cache to the other's.
const BYTES_PER_CYCLE: usize = 6;

pub(super) struct Schedule {
    /// The core of each step, 0 or 1.
    pub cores: Vec<usize>,
    /// The steps, sorted by the time at which they start.
    pub order: Vec<usize>,
    pub cycles: usize,
}

struct Model<'a> {
    tasks: &'a [Task],
    /// For each step, the steps that depend on it.
    dependents: Vec<Vec<usize>>,
}

impl Schedule {
    /// Moves groups of steps to the other core, the largest first, while that ends the plan sooner.
    pub fn best(tasks: &[Task]) -> Self {
        let model = Model::new(tasks);
        let groups = groups(tasks);
        let mut best = model.run(vec![0; tasks.len()]);
        for group in groups.iter().chain(&groups) {
            let mut cores = best.cores.clone();
            let other = 1 - cores[group[0]];
            group.iter().for_each(|&step| cores[step] = other);
            best = std::cmp::min_by_key(best, model.run(cores), |schedule| schedule.cycles);
        }
        best
    }

    #[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
    pub fn with_cores(tasks: &[Task], cores: Vec<usize>) -> Self {
        Model::new(tasks).run(cores)
    }
}

/// Candidate groups to move, the costliest first: each step alone, and each group that arises when
/// the steps that share the most memory are joined. No group grows far past half of the work, so
/// the steps of one network end up in one group.
fn groups(tasks: &[Task]) -> Vec<Vec<usize>> {
    let mut groups: Vec<(usize, Vec<usize>)> =
        tasks.iter().enumerate().map(|(step, task)| (task.cycles, vec![step])).collect();
    let most = groups.iter().map(|group| group.0).sum::<usize>() / 20 * 11;
    let edges = tasks.iter().enumerate().flat_map(|(step, task)| {
        task.after.iter().map(move |&(earlier, bytes)| (Reverse(bytes), earlier, step))
    });
    let mut edges: Vec<_> = edges.collect();
    let mut latest: Vec<_> = (0..tasks.len()).collect();
    edges.sort_unstable();
    for (_, earlier, later) in edges {
        let first = &groups[latest[earlier]];
        let second = &groups[latest[later]];
        if latest[earlier] != latest[later] && first.0 + second.0 <= most {
            let both = (first.0 + second.0, [&first.1[..], &second.1].concat());
            both.1.iter().for_each(|&step| latest[step] = groups.len());
            groups.push(both);
        }
    }
    groups.sort_by_key(|group| Reverse(group.0));
    groups.into_iter().map(|group| group.1).collect()
}

impl<'a> Model<'a> {
    fn new(tasks: &'a [Task]) -> Self {
        let mut dependents = vec![Vec::new(); tasks.len()];
        for (step, task) in tasks.iter().enumerate() {
            task.after.iter().for_each(|&(earlier, _)| dependents[earlier].push(step));
        }
        Self { tasks, dependents }
    }

    /// Simulates the plan. Whenever a core is free, it takes the first of its steps that can start.
    fn run(&self, cores: Vec<usize>) -> Schedule {
        let mut unmet: Vec<usize> = self.tasks.iter().map(|task| task.after.len()).collect();
        let mut ready: Vec<usize> = (0..unmet.len()).filter(|&step| unmet[step] == 0).collect();
        let mut earliest = vec![0; unmet.len()];
        let mut free = [0; 2];
        let mut order = Vec::with_capacity(unmet.len());
        while let Some((start, step, at)) = (ready.iter().enumerate())
            .map(|(at, &step)| (earliest[step].max(free[cores[step]]), step, at))
            .min()
        {
            let Task { cycles, after } = &self.tasks[step];
            let core = cores[step];
            let foreign = after.iter().filter(|&&(earlier, _)| cores[earlier] != core);
            let fetching: usize =
                foreign.map(|(_, bytes)| LATENCY / 2 + bytes / BYTES_PER_CYCLE).sum();
            free[core] = start + fetching + cycles;
            order.push(ready.swap_remove(at));
            for &later in &self.dependents[step] {
                let arrival = free[core] + if cores[later] == core { 0 } else { LATENCY };
                earliest[later] = arrival.max(earliest[later]);
                unmet[later] -= 1;
                ready.extend((unmet[later] == 0).then_some(later));
            }
        }
        Schedule { cores, order, cycles: free[0].max(free[1]) }
    }
}
