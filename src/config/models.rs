//! `[models]`, validated.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::PRESETS;
use super::file::File;
use super::layer::{At, Layer, LayerKind, Result};
use super::stack::Stack;
use crate::policy::{HostPattern, Ports, Target, Wildcards};

/// What may be asked of model APIs.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Models {
    /// Hosts that serve a model API, beside the presets'. This grants no access by itself.
    apis: BTreeMap<String, At<ModelApi>>,
    /// The models that may be called, such as `gpt-6*`. Default: any.
    allowed: Option<At<Vec<String>>>,
    /// What the provider may run or fetch for a call, such as `web_search`. Default: nothing.
    hosted_tools: Option<At<Vec<String>>>,
    /// The input and output tokens of a session, together. Default: no limit.
    max_tokens: Option<At<u64>>,
}

/// Whose API a host serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ModelApi {
    /// Responses and Chat Completions.
    Openai,
    /// Messages.
    Anthropic,
    /// `generateContent`.
    Gemini,
}

/// `[models]`, over all layers. Each setting has the managed policy's value, then that of the
/// highest other layer, and a call must satisfy both.
#[derive(Debug, Default)]
pub(crate) struct ModelSettings {
    pub(crate) apis: Vec<(HostPattern, ModelApi)>,
    pub(crate) allowed: Vec<Labelled<Wildcards>>,
    pub(crate) hosted_tools: Vec<Labelled<Wildcards>>,
    pub(crate) max_tokens: Vec<Labelled<u64>>,
}

/// A value, and how the log names the entry that gives it.
pub(crate) type Labelled<T> = (T, Arc<str>);

impl ModelSettings {
    pub(crate) fn covers(&self, target: &Target) -> bool {
        self.apis.iter().any(|(hosts, _)| hosts.matches(target))
    }

    /// Whether the provider may run or fetch the thing that has these names.
    pub(crate) fn hosts_tool(&self, names: &[&str]) -> bool {
        let mut lists = self.hosted_tools.iter().map(|(list, _)| list).peekable();
        lists.peek().is_some() && lists.all(|list| names.iter().any(|name| list.matches(name)))
    }
}

impl<'a> Stack<'a> {
    pub(super) fn models(&mut self) -> Result<ModelSettings> {
        let names = |list: &Vec<String>| Wildcards::new(list);
        let mut hosted_tools = self.both(|models| &models.hosted_tools);
        // Below a managed list, another can only narrow it.
        if (hosted_tools.first()).is_some_and(|(layer, _)| !self.may_grant(layer)) {
            hosted_tools.clear();
        }
        let mut settings = ModelSettings {
            apis: Vec::new(),
            allowed: labelled(self.both(|models| &models.allowed), "allowed", names),
            hosted_tools: labelled(hosted_tools, "hosted_tools", names),
            max_tokens: labelled(self.both(|models| &models.max_tokens), "max_tokens", |n| *n),
        };
        for (layer, file) in self.layers.iter().rev() {
            add_apis(&mut settings.apis, layer, file)?;
        }
        // Or allowing a provider's host without its preset would be a way round these settings.
        if settings.allowed.len() + settings.hosted_tools.len() + settings.max_tokens.len() > 0 {
            for (name, text) in PRESETS {
                let layer = Layer::from_text(LayerKind::Preset, name, text);
                add_apis(&mut settings.apis, &layer, &layer.parse()?)?;
            }
        }
        Ok(settings)
    }

    /// The managed policy's value, and that of the highest other layer.
    fn both<T>(&self, key: fn(&'a Models) -> &'a Option<At<T>>) -> Vec<(&'a Layer, &'a At<T>)> {
        let highest = |is_managed| {
            let layers = self.layers.iter().rev();
            let mut layers = layers.filter(|(layer, _)| layer.is_managed() == is_managed);
            layers.find_map(|(layer, file)| Some((layer, key(&file.models).as_ref()?)))
        };
        [true, false].into_iter().filter_map(highest).collect()
    }
}

fn labelled<T, U>(
    values: Vec<(&Layer, &At<T>)>,
    key: &str,
    convert: impl Fn(&T) -> U,
) -> Vec<Labelled<U>> {
    let label = |layer: &Layer, value| layer.label(value, format_args!("[models] {key}"));
    let values = values.into_iter();
    (values.map(|(layer, value)| (convert(value), label(layer, value)))).collect()
}

fn add_apis(apis: &mut Vec<(HostPattern, ModelApi)>, layer: &Layer, file: &File) -> Result<()> {
    for (host, api) in &file.models.apis {
        let pattern = HostPattern::parse(host, Ports::Any)
            .map_err(|cause| layer.error(api, format!("{host:?} is not a host: {cause}")))?;
        if apis.iter().all(|(known, _)| *known != pattern) {
            apis.push((pattern, **api));
        }
    }
    Ok(())
}
