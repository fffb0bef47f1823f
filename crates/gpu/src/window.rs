//! How a kernel's code reaches views.

use crate::code::{Access, Area, Argument, Kernel, Term, Value};
use crate::task::FIRST_ITERATION;
use crate::view::{Storage, View};

/// A view inside a kernel, for several reads or writes that share its arguments.
pub(crate) struct Window<'k> {
    slot: Option<usize>,
    /// The offset. Without a slot, it is the word that every element equals.
    start: Value<'k>,
    strides: Vec<Option<Value<'k>>>,
    is_own: bool,
}

impl<'k> Window<'k> {
    /// The word at `coordinates`, which has an entry for each of the view's axes.
    pub fn read(&self, coordinates: &[Value<'k>]) -> Value<'k> {
        let Some(slot) = self.slot else { return self.start };
        let (area, index) = self.locate(Access::reading(slot), coordinates);
        self.start.kernel.load(area, index)
    }

    pub fn write(&self, coordinates: &[Value<'k>], word: Value<'k>) {
        let slot = self.slot.expect("a result has memory");
        let (area, index) = self.locate(Access::writing(slot), coordinates);
        self.start.kernel.store(area, index, word);
    }

    fn locate(&self, access: Access, coordinates: &[Value<'k>]) -> (Area, Value<'k>) {
        let buffer = self.start.kernel.buffer(Access { is_own: self.is_own, ..access });
        let terms = self.strides.iter().zip(coordinates).filter_map(|(by, &at)| Some(at * (*by)?));
        (Area::Buffer(buffer), terms.fold(self.start, |sum, term| sum + term))
    }
}

impl Kernel {
    pub fn open<'k>(&'k self, view: &View) -> Window<'k> {
        let stride = |&stride: &isize| (stride != 0).then(|| self.count(stride as usize));
        let strides = view.strides.iter().map(stride).collect();
        Window { strides, ..self.open_start(view) }
    }

    /// Opens a contiguous view as a vector, of which no thread touches an element of another
    /// thread.
    pub fn open_flat<'k>(&'k self, view: &View) -> Window<'k> {
        let strides = vec![Some(1.of(self))];
        Window { strides, is_own: view.covered_slot().is_some(), ..self.open_start(view) }
    }

    fn open_start<'k>(&'k self, view: &View) -> Window<'k> {
        let slot = view.slot();
        let start = match view.storage {
            Storage::Uniform(word) => self.argument(word),
            Storage::Slot(_) => {
                let slot = slot.expect("the view has memory");
                let first =
                    self.take_argument(Argument::Offset { slot, words: view.offset as u32 });
                view.loop_strides.iter().fold(first, |start, &(depth, stride)| {
                    start + self.parameter(FIRST_ITERATION + depth) * self.count(stride as usize)
                })
            }
        };
        Window { slot, start, strides: Vec::new(), is_own: false }
    }

    pub fn read<'k>(&'k self, view: &View, coordinates: &[Value<'k>]) -> Value<'k> {
        self.open(view).read(coordinates)
    }

    pub fn write<'k>(&'k self, view: &View, coordinates: &[Value<'k>], word: Value<'k>) {
        self.open(view).write(coordinates, word);
    }
}
