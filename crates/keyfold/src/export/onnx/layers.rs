//! The built-in layers, as nodes.

use keyfold_rl::Fault;
use keyfold_rl::nn::{
    Activation, AnyBody, Cnn, Conv, ConvConfig, Gru, LayerNorm, Linear, Mlp, Pooling, Tower,
};

use super::messages::{Attribute, Graph};

/// ONNX's images have their channels before their pixels.
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

impl Graph {
    /// Of `width` features.
    pub fn body(&mut self, x: String, body: &AnyBody, width: usize) -> Result<String, Fault> {
        let Some(Cnn { towers, mlp, .. }) = body.downcast_ref() else {
            let refusal = "a custom network has no ONNX form; export it as safetensors";
            return self.mlp(x, body.downcast_ref().ok_or(refusal)?);
        };
        let (mut pieces, mut done) = (Vec::new(), 0);
        for Tower { image, layers, .. } in towers {
            pieces.extend((done < image.start).then(|| self.columns(x.clone(), done..image.start)));
            let pixels = self.columns(x.clone(), image.start..image.end());
            let pixels = self.reshape(pixels, &image.shape);
            let seen =
                layers.iter().try_fold(pixels, |x, layer| self.conv(x, layer, mlp.activation))?;
            let is_activated = layers.last().is_none_or(|last| last.blocks.is_empty());
            let seen = if is_activated { seen } else { self.activate(seen, mlp.activation)? };
            pieces.push(self.apply("Flatten", [seen], []));
            done = image.end();
        }
        pieces.extend((done < width).then(|| self.columns(x, done..width)));
        let x = self.concatenate(pieces);
        self.mlp(x, mlp)
    }

    fn mlp(&mut self, x: String, mlp: &Mlp) -> Result<String, Fault> {
        mlp.layers.iter().enumerate().try_fold(x, |x, (at, layer)| {
            let x = self.linear(x, layer);
            let x = self.normalize(x, mlp.norms.get(at));
            self.activate(x, mlp.activation)
        })
    }

    pub fn linear(&mut self, x: String, layer: &Linear) -> String {
        let product = self.with("MatMul", x, &layer.weight);
        self.with("Add", product, &layer.bias)
    }

    fn normalize(&mut self, x: String, norm: Option<&LayerNorm>) -> String {
        let Some(LayerNorm { scale, bias, .. }) = norm else { return x };
        let [scale, bias] = [scale, bias].map(|values| self.constant(values));
        self.apply("LayerNormalization", [x, scale, bias], [])
    }

    fn activate(&mut self, x: String, activation: Activation) -> Result<String, Fault> {
        match activation {
            Activation::Tanh => Ok(self.apply("Tanh", [x], [])),
            Activation::Relu => Ok(self.apply("Relu", [x], [])),
            Activation::Elu => Ok(self.apply("Elu", [x], [])),
            Activation::Silu => {
                let gate = self.apply("Sigmoid", [x.clone()], []);
                Ok(self.apply("Mul", [x, gate], []))
            }
            other => Err(format!("{other:?} has no ONNX form").into()),
        }
    }

    fn conv(&mut self, x: String, layer: &Conv, activation: Activation) -> Result<String, Fault> {
        let x = self.convolve(x, layer, [layer.config.padding; 2]);
        let x = if layer.blocks.is_empty() { self.activate(x, activation)? } else { x };
        let (pooled, kernel) = (self.pool(x, layer.config)?, layer.config.kernel);
        layer.blocks.iter().try_fold(pooled, |x, block| {
            let change = block.iter().try_fold(x.clone(), |y, inner| {
                let y = self.activate(y, activation)?;
                Ok::<_, Fault>(self.convolve(y, inner, [(kernel - 1) / 2, kernel / 2]))
            })?;
            Ok(self.apply("Add", [change, x], []))
        })
    }

    /// With this padding before and after each side.
    fn convolve(&mut self, x: String, layer: &Conv, [before, after]: [usize; 2]) -> String {
        let weights =
            [&layer.weight.permute_dims([3, 2, 0, 1]), &layer.bias].map(|it| self.constant(it));
        let attributes = vec![
            Attribute::integers("strides", &[layer.config.stride; 2]),
            Attribute::integers("pads", &[before, before, after, after]),
        ];
        let x = self.on_images("Conv", x, &weights, attributes);
        self.normalize(x, layer.norm.as_ref())
    }

    fn pool(&mut self, x: String, config: ConvConfig) -> Result<String, Fault> {
        let ConvConfig { pool, pool_stride, pool_padding, pooling, .. } = config;
        let mut attributes = vec![
            Attribute::integers("kernel_shape", &[pool; 2]),
            Attribute::integers("strides", &[pool_stride.unwrap_or(pool); 2]),
            Attribute::integers("pads", &[pool_padding; 4]),
        ];
        let operator = match pooling {
            _ if pool == 1 => return Ok(x),
            Pooling::Max => "MaxPool",
            Pooling::Average => {
                attributes.push(Attribute::integer("count_include_pad", 1));
                "AveragePool"
            }
            other => return Err(format!("{other:?} has no ONNX form").into()),
        };
        Ok(self.on_images(operator, x, &[], attributes))
    }

    fn on_images(
        &mut self,
        operator: &str,
        x: String,
        more: &[String],
        attributes: Vec<Attribute>,
    ) -> String {
        let x = self.apply("Transpose", [x], [Attribute::integers("perm", &CHANNELS_FIRST)]);
        let x = self.apply(operator, [&[x], more].concat(), attributes);
        self.apply("Transpose", [x], [Attribute::integers("perm", &CHANNELS_LAST)])
    }

    /// The next state.
    pub fn gru(&mut self, x: String, state: String, gru: &Gru) -> String {
        let from_input = gru.input.each_ref().map(|layer| self.linear(x.clone(), layer));
        let from_state =
            gru.recurrent.each_ref().map(|weight| self.with("MatMul", state.clone(), weight));
        let [reset, update] = [0, 1].map(|gate| {
            let sum = self.apply("Add", [from_input[gate].clone(), from_state[gate].clone()], []);
            self.apply("Sigmoid", [sum], [])
        });
        let recalled = self.with("Add", from_state[2].clone(), &gru.candidate_bias);
        let recalled = self.apply("Mul", [reset, recalled], []);
        let sum = self.apply("Add", [from_input[2].clone(), recalled], []);
        let candidate = self.apply("Tanh", [sum], []);
        let gap = self.apply("Sub", [state, candidate.clone()], []);
        let kept = self.apply("Mul", [update, gap], []);
        self.apply("Add", [candidate, kept], [])
    }
}
