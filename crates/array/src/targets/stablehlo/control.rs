//! Loops and branches. Their regions read unchanging operands from the enclosing scope.

use super::text::{Text, Value, integers};
use crate::primitives::{Scan, Switch, While};
use crate::types::Type;

impl Text {
    fn repeat(
        &mut self,
        state: &[Value],
        test: impl FnOnce(&mut Self, Vec<Value>) -> Vec<Value>,
        body: impl FnOnce(&mut Self, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let types: Vec<Type> = state.iter().map(|it| it.ty.clone()).collect();
        let regions = [self.region(&types, test), self.region(&types, body)];
        self.push("stablehlo.while", state, &regions, "", &types)
    }

    pub(super) fn while_loop(&mut self, looping: &While, operands: &[Value]) -> Vec<Value> {
        let [test, body] = &looping.graphs;
        let (carries, shared) = operands.split_at(body.outputs.len());
        self.repeat(
            carries,
            |text, carries| text.graph(test, [&carries, shared].concat()),
            |text, carries| text.graph(body, [&carries, shared].concat()),
        )
    }

    /// Writes a `while` whose state is the carries, the stacked results so far, and the step's
    /// number.
    pub(super) fn scan(&mut self, scan: &Scan, operands: &[Value], results: &[Type]) -> Vec<Value> {
        let [carries, sliced, shared] = scan.parts(operands);
        let mut state = carries.to_vec();
        state.extend(results[scan.carries..].iter().map(|ty| self.full(0.0, ty)));
        state.push(self.index(0));
        let test = |text: &mut Self, state: Vec<Value>| {
            let length = text.index(scan.length);
            vec![text.compare("LT", &state[results.len()], &length)]
        };
        let body = |text: &mut Self, mut state: Vec<Value>| {
            let step = state.swap_remove(results.len());
            let [zero, one, last] = [0, 1, scan.length - 1].map(|value| text.index(value));
            let row = if scan.reverse {
                text.like("subtract", &[last, step.clone()])
            } else {
                step.clone()
            };
            let corner = |of: &Value| {
                [vec![row.clone()], vec![zero.clone(); of.ty.shape.len() - 1]].concat()
            };

            let stacks = state.split_off(scan.carries);
            for rows in sliced {
                let ty = rows.ty.row().stacked(1);
                let operands = [vec![rows.clone()], corner(rows)].concat();
                let sizes = integers(&ty.shape);
                let own =
                    text.op("dynamic_slice", &operands, &format!("slice_sizes = {sizes}"), &ty);
                state.push(text.reshape(own, &ty.shape[1..]));
            }
            let mut next = text.graph(&scan.body, [&state, shared].concat());
            for (own, stack) in next[scan.carries..].iter_mut().zip(stacks) {
                let written = text.reshape(own.clone(), &own.ty.stacked(1).shape);
                let operands = [vec![stack.clone(), written], corner(&stack)].concat();
                *own = text.op("dynamic_update_slice", &operands, "", &stack.ty);
            }
            next.push(text.like("add", &[step, one]));
            next
        };
        self.repeat(&state, test, body)[..results.len()].to_vec()
    }

    pub(super) fn switch(
        &mut self,
        switch: &Switch,
        operands: &[Value],
        results: &[Type],
    ) -> Vec<Value> {
        // StableHLO would take the last branch for a negative index too.
        let bounded = [operands[0].clone(), self.index(0)];
        let index = self.like("maximum", &bounded);
        let region =
            |branch| self.region(&[], |text, _| text.graph(branch, operands[1..].to_vec()));
        let regions: Vec<String> = switch.branches.iter().map(|it| &**it).map(region).collect();
        self.push("stablehlo.case", &[index], &regions, "", results)
    }
}
