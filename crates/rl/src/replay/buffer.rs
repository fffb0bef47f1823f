//! The buffer, and what changes it.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{cmp, fmt};

use keyfold_array::{Array, Tree, tree};
use keyfold_kernels::raise;

use super::config::Exponents;
use super::layout::{Layout, mismatch};
use super::storage::{Place, Storage};
use super::sum_tree::SumTree;
use super::{Fields, ReplayConfig, ReplayError, WeightScale};
use crate::{SettingError, WrittenParts};

/// The latest records `R` that were added, to draw batches from. [`ReplayConfig`] builds one, and
/// the [module's page](super) has an example.
///
/// A record is any [`Tree`] of arrays. What is drawn is a *window*: one step, or several of one
/// episode of one environment. A window can be drawn once all of it has been added.
#[derive(Clone)]
pub struct ReplayBuffer<R = super::Transition> {
    pub(super) config: ReplayConfig,
    /// A record, which is kept for its structure.
    pub(super) example: R,
    pub(super) storage: Storage,
    /// The probability of each window. It is `None` if every stored step is an equally likely
    /// window.
    pub(super) tree: Option<SumTree>,
    /// The mass of the highest priority so far.
    pub(super) top_mass: f32,
    /// Which of the buffer's steps the files of earlier checkpoints have.
    pub(super) written: WrittenParts,
    owner: Owner,
}

/// Names a window that was drawn, for updating its priority. Once the window has been overwritten,
/// the handle names nothing. Only the buffer that gave the handle, or a clone of that buffer,
/// accepts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Handle {
    ring: u32,
    step: u64,
    owner: Owner,
}

impl Handle {
    /// The ring of the window's first step, and that step's number.
    pub(crate) fn position(self) -> (usize, u64) {
        (self.ring as usize, self.step)
    }
}

/// Tells the buffers of a process apart. It takes no part in comparisons, so that buffers with the
/// same contents give equal samples.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(super) struct Owner(u32);

impl PartialEq for Owner {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl PartialOrd for Owner {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Owner {
    fn cmp(&self, _: &Self) -> cmp::Ordering {
        cmp::Ordering::Equal
    }
}

impl Hash for Owner {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl<R: Tree> ReplayBuffer<R> {
    pub(super) fn new(config: ReplayConfig, example: &R) -> Result<Self, ReplayError> {
        config.check()?;
        let layout = Layout::new(&config, example)?;
        let too_large =
            || ReplayError::OutOfMemory { count: config.capacity, record_bytes: layout.row_bytes };
        let rings = config.rings();
        let ring_len = config.capacity.div_ceil(config.rings());
        let storage = Storage::new(layout.clone(), rings, ring_len).ok_or_else(too_large)?;
        let is_uneven = config.exponents.is_some() || config.window() > 1 || rings > 1;
        let tree = || {
            SumTree::new(rings * ring_len, config.weight_scale == WeightScale::Buffer)
                .ok_or_else(too_large)
        };
        let tree = is_uneven.then(tree).transpose()?;
        static BUFFERS: AtomicU32 = AtomicU32::new(1);
        let owner = Owner(BUFFERS.fetch_add(1, Ordering::Relaxed));
        let example = tree::map(example, Array::clone);
        Ok(Self {
            example,
            storage,
            tree,
            top_mass: 1.0,
            config,
            written: WrittenParts::default(),
            owner,
        })
    }

    /// Adds one step of the only environment. It overwrites the oldest step if the buffer is full.
    #[inline]
    pub fn add(&mut self, record: impl Fields<R>) -> Result<(), ReplayError> {
        if self.storage.rings.len() > 1 {
            return mismatch(format!(
                "there are {} environments, so use `add_to` or `add_batch`",
                self.config.envs
            ));
        }
        self.add_to(0, record)
    }

    /// Adds one step of environment `env`.
    #[inline(always)]
    pub fn add_to(&mut self, env: usize, record: impl Fields<R>) -> Result<(), ReplayError> {
        if env >= self.config.envs {
            return mismatch(format!(
                "there is no environment {env} among {}; `num_envs` sets their number",
                self.config.envs
            ));
        }
        self.check(&record, None)?;
        self.append(env.min(self.storage.rings.len() - 1), &record, 0, 1);
        Ok(())
    }

    /// Adds one step of each environment, from fields of `[envs, ...]`. A buffer whose windows are
    /// single steps takes any number of rows.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, replay::*};
    /// let mut buffer = ReplayConfig::new(100).num_envs(2).build(&(Array::zeros([3]), Array::from(0u8)))?;
    /// buffer.add_batch((&[0.5f32; 6], [7u8, 8]))?;
    /// assert_eq!(buffer.len(), 2);
    /// # Ok::<(), ReplayError>(())
    /// ```
    pub fn add_batch(&mut self, records: impl Fields<R>) -> Result<(), ReplayError> {
        if self.config.is_ordered() {
            self.check(&records, Some(self.config.envs))?;
            (0..self.config.envs).for_each(|env| self.append(env, &records, env, 1));
            return Ok(());
        }
        let total = self.storage.layout.count(&records);
        let mut done = 0;
        self.check(&records, Some(total))?;
        // Each field passes over the same rows, so rows are written in groups that stay in the
        // cache.
        let group = (2048 / self.storage.layout.row_bytes).max(1);
        while done < total {
            let count =
                group.min(total - done).min(self.storage.ring_len - self.storage.rings[0].cursor);
            self.append(0, &records, done, count);
            done += count;
        }
        Ok(())
    }

    /// Adds consecutive steps, as `[T, ...]`, to the environment that has the fewest steps. If that
    /// would overwrite a step, it adds nothing and returns false.
    pub(crate) fn add_episode(&mut self, steps: impl Fields<R>) -> Result<bool, ReplayError> {
        let total = self.storage.layout.count(&steps);
        self.check(&steps, Some(total))?;
        let ring = (0..self.storage.rings.len())
            .min_by_key(|&ring| self.storage.stored(ring))
            .unwrap_or(0);
        let fits = self.storage.stored(ring) + total <= self.storage.ring_len;
        (0..total).take_while(|_| fits).for_each(|step| self.append(ring, &steps, step, 1));
        Ok(fits)
    }

    #[inline(always)]
    fn check(&self, fields: &impl Fields<R>, batch: Option<usize>) -> Result<(), ReplayError> {
        if !fields.is_like(&self.example) {
            return mismatch(format!(
                "the record differs in structure or in a static field from {}",
                self.storage.layout.describe()
            ));
        }
        self.storage.layout.check(fields, batch)
    }

    #[inline(always)]
    fn append(&mut self, ring: usize, fields: &impl Fields<R>, first: usize, count: usize) {
        self.storage.append(ring, fields, first, count);
        if self.tree.is_some() {
            let written = self.storage.rings[ring].written;
            (written - count as u64..written).for_each(|step| self.open_windows(ring, step));
        }
    }

    /// Closes the window that `step` has overwritten, and opens the windows that `step` completes.
    fn open_windows(&mut self, ring: usize, step: u64) {
        let Self { config, storage, tree: Some(tree), top_mass, .. } = self else { return };
        let place = |storage: &Storage, age: u64| {
            storage.find(ring, step - age).expect("a window fits its ring")
        };
        let window = config.window() as u64;
        let newest = place(storage, 0);
        let running = storage.rings[ring].running + 1;
        let ends = storage.ends_episode(newest);
        storage.rings[ring].running = if ends { 0 } else { running };
        if window > 1 {
            tree.set(newest.slot, None);
        }
        // An episode's end also completes the shorter n-step windows that lead up to it.
        let shortest = if ends && config.n_step.is_some() { 1 } else { window };
        for length in shortest..=window.min(running) {
            tree.set(place(storage, length - 1).slot, Some(*top_mass));
        }
    }

    /// Sets the priority of each handle's window, usually to the magnitude of its TD error. A
    /// handle that names nothing any more is skipped, and a window of priority 0 is never drawn
    /// unless `alpha` is 0.
    pub fn update_priorities(
        &mut self,
        handles: &[Handle],
        priorities: &[f32],
    ) -> Result<(), ReplayError> {
        const GROUP: usize = 64;
        let alpha = self.exponents()?.alpha as f32;
        self.check_own(handles)?;
        if handles.len() != priorities.len() {
            return mismatch(format!(
                "there are {} handles but {} priorities",
                handles.len(),
                priorities.len()
            ));
        }
        if let Some(position) =
            priorities.iter().position(|priority| !(0.0..f32::INFINITY).contains(priority))
        {
            return Err(ReplayError::Priority { position, value: priorities[position] });
        }
        for (handles, priorities) in handles.chunks(GROUP).zip(priorities.chunks(GROUP)) {
            let mut slots = [0; GROUP];
            let mut masses = [0.0; GROUP];
            let mut count = 0;
            for (&handle, &priority) in handles.iter().zip(priorities) {
                if let Some(place) = self.place_of(handle) {
                    slots[count] = place.slot;
                    masses[count] = priority;
                    count += 1;
                }
            }
            raise(&mut masses[..count], alpha);
            self.top_mass = masses.into_iter().fold(self.top_mass, f32::max);
            if let Some(tree) = &mut self.tree {
                tree.set_all(&slots[..count], &masses[..count]);
            }
        }
        Ok(())
    }

    /// Forgets every step and priority. Earlier handles are refused from then on.
    pub fn clear(&mut self) -> Result<(), ReplayError> {
        Self::new(self.config.clone(), &self.example).map(|empty| *self = empty)
    }

    /// Makes each environment's next step begin a new episode, even if its last step did not end an
    /// episode. The windows that were still incomplete are never drawn.
    pub fn abandon_episodes(&mut self) {
        for index in 0..self.storage.rings.len() {
            let stored = self.span(index);
            let ring = &mut self.storage.rings[index];
            ring.running = 0;
            if self.config.sequences.is_some() {
                ring.breaks.retain(|step| stored.contains(step));
                ring.breaks.push(stored.end);
            }
        }
    }

    /// Changes the exponent of the importance weights, which usually rises to 1 over a run.
    pub fn set_beta(&mut self, beta: f64) -> Result<(), ReplayError> {
        SettingError::check("beta", beta, 0.0..=1.0)?;
        self.exponents()?.beta = beta;
        Ok(())
    }

    fn exponents(&mut self) -> Result<&mut Exponents, SettingError> {
        let problem = "was not chosen for this buffer, so it has no priorities";
        self.config.exponents.as_mut().ok_or_else(|| SettingError::new("prioritized", problem))
    }
}

impl<R> ReplayBuffer<R> {
    /// The number of steps stored.
    pub fn len(&self) -> usize {
        (0..self.storage.rings.len()).map(|ring| self.storage.stored(ring)).sum()
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The most steps that it stores.
    pub fn capacity(&self) -> usize {
        self.storage.rings.len() * self.storage.ring_len
    }

    /// The discount that the buffer was built with. Without a discount, samples have no
    /// `discounts`.
    pub fn gamma(&self) -> Option<f64> {
        self.config.discount()
    }

    /// Every complete window. Each environment's windows come oldest first.
    pub fn handles(&self) -> impl Iterator<Item = Handle> {
        let of_ring = move |ring: usize| self.span(ring).map(move |step| self.handle(ring, step));
        (0..self.storage.rings.len())
            .flat_map(of_ring)
            .filter(|&handle| self.place_of(handle).is_some())
    }

    /// The probability that one draw gives this window, or `None` if the handle names nothing.
    pub fn probability(&self, handle: Handle) -> Option<f64> {
        let slot = self.place_of(handle)?.slot;
        Some(match &self.tree {
            Some(tree) => {
                f64::from(tree.masses()[slot].abs()) / tree.total().max(f64::MIN_POSITIVE)
            }
            None => 1.0 / self.len() as f64,
        })
    }

    /// The numbers of the steps that a ring holds. Where order matters, each environment has its
    /// own ring.
    pub(crate) fn span(&self, ring: usize) -> std::ops::Range<u64> {
        let written = self.storage.rings[ring].written;
        written - self.storage.stored(ring) as u64..written
    }

    #[inline]
    pub(crate) fn handle(&self, ring: usize, step: u64) -> Handle {
        Handle { ring: ring as u32, step, owner: self.owner }
    }

    pub(super) fn check_own(&self, handles: &[Handle]) -> Result<(), ReplayError> {
        match handles.iter().position(|handle| handle.owner.0 != self.owner.0) {
            Some(at) => {
                mismatch(format!("handle {at} is another buffer's; use this one's samples"))
            }
            None => Ok(()),
        }
    }

    #[inline]
    pub(super) fn place_of(&self, Handle { ring, step, owner }: Handle) -> Option<Place> {
        self.storage
            .find(ring as usize, step)
            .filter(|_| owner.0 == self.owner.0)
            .filter(|place| self.tree.as_ref().is_none_or(|tree| tree.is_open(place.slot)))
    }
}

impl<R> fmt::Debug for ReplayBuffer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ReplayBuffer({} of {} {})",
            self.len(),
            self.capacity(),
            self.storage.layout.describe()
        )
    }
}
