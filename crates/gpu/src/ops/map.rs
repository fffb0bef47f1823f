//! Elementwise kernels, and copies.

use keyfold_backend::Span;

use crate::View;
use crate::code::Value;
use crate::program::Recorded;
use crate::task::Task;

/// Records `body` for each element of `outputs`, on the matching words of `inputs`. All views have
/// one shape.
pub(super) fn each(
    inputs: &[&View],
    outputs: &[&View],
    body: impl for<'k> Fn(&[Value<'k>]) -> Vec<Value<'k>>,
) {
    if outputs[0].len() > 0 {
        outputs[0].program.push(Recorded::Kernels(vec![mapping(inputs, outputs, body)]));
    }
}

fn mapping(
    inputs: &[&View],
    outputs: &[&View],
    body: impl for<'k> Fn(&[Value<'k>]) -> Vec<Value<'k>>,
) -> Task {
    let all = [inputs, outputs].concat();
    let shape = &outputs[0].shape;
    // Neighbouring axes that every view walks as one need only one coordinate.
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for axis in (0..shape.len()).filter(|&axis| shape[axis] != 1) {
        let continues = |last: usize| {
            all.iter().all(|it| it.strides[last] == it.strides[axis] * shape[axis] as isize)
        };
        match runs.last_mut() {
            Some(run) if continues(run.1) => *run = (run.0 * shape[axis], axis),
            _ => runs.push((shape[axis], axis)),
        }
    }
    let merged =
        |view: &View| view.with_axes(runs.iter().map(|&(len, axis)| (len, view.strides[axis])));
    let count = outputs[0].len();
    let task = Task::on_elements(count, |kernel, elements| {
        let shape = merged(outputs[0]).shape;
        let coordinates =
            Vec::from_iter(elements.iter().map(|it| kernel.coordinates(it.position, &shape)));
        let open = |view: &&View| match view.is_contiguous() {
            true => (kernel.open_flat(view), true),
            false => (kernel.open(&merged(view)), false),
        };
        let place = |at: usize, is_flat: bool| match is_flat {
            true => std::slice::from_ref(&elements[at].position),
            false => &coordinates[at][..],
        };
        let sources = Vec::from_iter(inputs.iter().map(open));
        let read = |at| Vec::from_iter(sources.iter().map(|it| it.0.read(place(at, it.1))));
        let operands = Vec::from_iter((0..elements.len()).map(read));
        let targets = Vec::from_iter(outputs.iter().map(open));
        for (at, operands) in operands.iter().enumerate() {
            let results = body(operands);
            kernel.guard(elements[at].exists, || {
                for ((target, is_flat), word) in targets.iter().zip(results) {
                    target.write(place(at, *is_flat), word);
                }
            });
        }
    });
    Task { mapped: Some(count), ..task }
}

impl View {
    /// Copies the view to `target`, which has its shape and which nothing else may be reading.
    pub(crate) fn write_to(&self, target: &Self) {
        each(&[self], &[target], |words| words.to_vec());
    }

    pub(crate) fn copy(&self) -> Self {
        let copy = self.program.empty(self.dtype, &self.shape);
        self.write_to(&copy);
        copy
    }

    /// The view with `window` written to these spans.
    pub fn update_slice(&self, spans: &[Span], window: &Self) -> Self {
        let result = self.writable();
        window.write_to(&result.slice(spans));
        result
    }

    /// Joins `parts` along `axis`. The result has `shape`.
    pub fn concatenate(parts: &[Self], axis: usize, shape: &[usize]) -> Self {
        let result = parts[0].program.empty(parts[0].dtype, shape);
        let mut start = 0;
        let copy = |part: &Self| {
            let target = result.along(axis, start, part.shape[axis]);
            start += part.shape[axis];
            (part.len() > 0).then(|| mapping(&[part], &[&target], |words| words.to_vec()))
        };
        result.program.push(Recorded::Kernels(parts.iter().filter_map(copy).collect()));
        result
    }
}
