//! Drawing the first parameters of the layers in a [`Plan`].

use std::f64::consts::SQRT_2;
use std::mem::{discriminant, replace};
use std::ops::Range;

use keyfold_array::Key;

use super::plan::{PartPlan, Step};
use super::{
    Attention, BodySpec, Cnn, Conv, ConvConfig, Description, Embedding, Gru, Layer, LayerConfig,
    Linear, Lstm, Mlp, NetworkConfig, Plan, Residual, Role, Torso, Tower, Towers,
};

/// Makes layers in the style of a config, each from the next keys of `key`.
pub(super) struct Builder<'a> {
    pub config: &'a NetworkConfig,
    pub key: &'a mut Key,
}

impl Builder<'_> {
    /// A layer that no activation follows.
    pub fn linear(&mut self, inputs: usize, outputs: usize) -> Linear {
        self.config.init.linear(self.key.fresh(), inputs, outputs, 1.0)
    }

    /// A layer that an activation follows.
    pub fn hidden(&mut self, inputs: usize, outputs: usize) -> Linear {
        self.config.init.linear(self.key.fresh(), inputs, outputs, SQRT_2)
    }

    pub fn mlp(&mut self, mut inputs: usize, widths: impl IntoIterator<Item = usize>) -> Mlp {
        let layer = |width| self.hidden(replace(&mut inputs, width), width);
        let mlp = Mlp::new(widths.into_iter().map(layer).collect(), self.config.activation);
        if self.config.layer_norm { mlp.with_layer_norm() } else { mlp }
    }

    pub fn residual(&mut self, inputs: usize, width: usize) -> Residual {
        Residual {
            projection: (inputs != width).then(|| self.linear(inputs, width)),
            hidden: self.mlp(width, [width]),
            output: self.linear(width, width),
        }
    }

    /// A new torso, and the number of its features. Panics if the config does not fit `spec`.
    #[track_caller]
    pub fn torso(&mut self, spec: &BodySpec) -> (Torso, usize) {
        let plan = match Plan::new(self.config, spec) {
            Ok(plan) => plan,
            Err(error) => panic!("Architecture::build: {error}"),
        };
        let mut layers = Vec::new();
        if !plan.parts.is_empty() || plan.features < spec.inputs {
            let towers = plan.parts.iter().map(|part| self.tower(part)).collect();
            layers.push(Layer::Towers(Towers {
                towers,
                flat: plan.flat.clone(),
                width: plan.features,
            }));
        }
        layers.extend(runs(&plan.steps).map(|run| self.layer(run, None)));
        (Torso::of_layers(layers, self.describe(&plan, spec.role)), plan.outputs)
    }

    fn tower(&mut self, PartPlan { part, present, steps }: &PartPlan) -> Tower {
        Tower {
            part: part.clone(),
            present: present.clone(),
            input_shapes: runs(steps).map(|run| run[0].input.clone()).collect(),
            layers: runs(steps).map(|run| self.layer(run, part.codes.clone())).collect(),
        }
    }

    /// The layer for one of the [`runs`] of steps. The input may be of `codes`.
    fn layer(&mut self, run: &[Step], codes: Option<Range<i32>>) -> Layer {
        let Step { entry, input, .. } = &run[0];
        let last_axis = |shape: &[usize]| shape.last().copied().unwrap_or(1);
        let inputs = last_axis(input);
        let init = self.config.init;
        match &entry.layer {
            LayerConfig::Dense(_) => {
                Layer::Dense(self.mlp(inputs, run.iter().map(|step| last_axis(&step.output))))
            }
            &LayerConfig::Residual(width) => Layer::Residual(self.residual(inputs, width).into()),
            &LayerConfig::Gru(units) => {
                Layer::Gru(Gru::new(self.key.fresh(), init, inputs, units).into())
            }
            &LayerConfig::Lstm(units) => {
                Layer::Lstm(Lstm::new(self.key.fresh(), init, inputs, units).into())
            }
            LayerConfig::Conv(_) | LayerConfig::Conv1d(_) => {
                let configs = run.iter().filter_map(|step| match step.entry.layer {
                    LayerConfig::Conv(conv) => Some((conv, last_axis(&step.input))),
                    LayerConfig::Conv1d(conv) => {
                        Some((ConvConfig::from(conv), last_axis(&step.input)))
                    }
                    _ => None,
                });
                let layers =
                    configs.map(|(conv, channels)| Conv::new(conv, channels, self)).collect();
                Layer::Conv(Cnn { layers, activation: self.config.activation })
            }
            &LayerConfig::Embed(width) => {
                let codes = codes.expect("the plan has checked that there are codes");
                let channels = (input.len() == 3).then_some(inputs);
                Layer::Embedding(Embedding::new(self.key.fresh(), codes, channels, width).into())
            }
            LayerConfig::Attention(config) => {
                Layer::Attention(Attention::new(config, inputs, self).into())
            }
        }
    }

    /// The config of `plan` with no shorthand, which is the same for all equal torsos.
    fn describe(&self, plan: &Plan, role: Role) -> Description {
        let layers = |steps: &[Step]| Vec::from_iter(steps.iter().map(|it| it.entry.layer.clone()));
        let mut critic_only = self.config.critic_only.clone();
        critic_only.retain(|name| !self.config.shows(role, name));
        critic_only.sort();
        Description::Standard(NetworkConfig {
            parts: plan.parts.iter().map(|it| (it.part.name.clone(), layers(&it.steps))).collect(),
            critic_only,
            activation: self.config.activation,
            layer_norm: self.config.layer_norm,
            ..NetworkConfig::with_layers(layers(&plan.steps))
        })
    }
}

/// Groups the steps by [`Layer`]. Consecutive dense layers are one [`Mlp`], and consecutive
/// convolutions are one [`Cnn`].
fn runs(steps: &[Step]) -> impl Iterator<Item = &[Step]> {
    steps.chunk_by(|step, next| {
        let layer = &step.entry.layer;
        let can_merge = layer.is_convolution() || matches!(layer, LayerConfig::Dense(_));
        can_merge && discriminant(layer) == discriminant(&next.entry.layer)
    })
}
