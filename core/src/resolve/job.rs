//! A recipe with everything that it names loaded and checked. Nothing is written.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;

use super::chat_tokenizer::{ChatTokenizer, DEFAULT_DATE, vocabulary};
use super::earlier::Earlier;
use super::evaluation::evaluation;
use super::images::{asks_for_images, check_can_pack, has_images};
use super::input::{InputPipeline, processor_of, shared_columns};
use super::kept::KeptFields;
use crate::config::{ControlTokens, Overflow, PadTo, Recipe, TokenizerKeys};
use crate::images::Vision;
use crate::manifest::{FileHash, Fingerprints, Identity, InputFingerprint, Manifest, RESULTS_VERSION};
use crate::pack::isolation;
use crate::processor::Kind;
use crate::registry::{Registry, is_script};
use crate::select::{ContaminationIndex, SavedPart};
use crate::steps::{Declared, make_all};
use crate::targets::{Advice, Rendering, images, output_schema, trainer};
use crate::tokenizer::Tokenizer;
use crate::write::OutputSchema;

pub struct Job {
    pub recipe: Recipe,
    pub model: Option<ChatTokenizer>,
    pub(crate) inputs: Vec<InputPipeline>,
    pub(crate) kept: KeptFields,
    pub(crate) table: OutputSchema,
    evaluation: OnceLock<ContaminationIndex>,
    pub(crate) earlier: Vec<Earlier>,
    plugins: Vec<FileHash>,
    /// The file that each of the recipe's `plugins` has come to.
    plugin_files: Vec<PathBuf>,
    /// Its notices also say which processors take the place of built-in ones.
    pub(crate) declared: Declared,
}

impl Job {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        Self::with_registry(recipe, Registry::linked())
    }

    /// The recipe's `plugins` are added to the registry.
    pub fn with_registry(recipe: &Recipe, mut registry: Registry) -> Result<Self> {
        let (mut plugins, mut plugin_files) = (Vec::new(), Vec::new());
        for (index, name) in recipe.plugins.iter().enumerate() {
            let file = registry
                .load(&recipe.resolve(name))
                .map_err(|error| recipe.error(&format!("plugins[{index}]"), error))?;
            // A script's functions have fingerprints of their own, which also cover what it imports.
            if !is_script(&file) {
                plugins.push(FileHash::of(&file, name)?);
            }
            plugin_files.push(file);
        }
        let mut declared = Declared::default();
        for (named, key) in (0..recipe.input.len()).map(|input| processor_of(recipe, input)) {
            let entry =
                registry.get(&named.name).map_err(|error| recipe.error(&format!("{key}.{}", named.name), error))?;
            declared.note_use(entry);
            ensure!(
                !entry.tokenizes || recipe.tokenizer.is_some(),
                recipe.error(&key, format!("missing key `tokenizer`, which {} needs", entry.label()))
            );
        }
        let kept = KeptFields::new(recipe)?;
        let load = |keys: &TokenizerKeys| {
            let mut keys = keys.clone();
            if let Some(folder) = recipe.origin.stand_ins.get(&keys.path) {
                (keys.path, keys.revision) = (folder.to_string_lossy().into_owned(), None);
            }
            for name in [&mut keys.path].into_iter().chain(&mut keys.chat_template) {
                if let Some(sent) = recipe.origin.sent.get(name) {
                    *name = sent.copy.to_string_lossy().into_owned();
                }
            }
            let parses = recipe.control_tokens == ControlTokens::Parse;
            ChatTokenizer::load_for(&keys, &recipe.origin.base, parses, |processor| has_images(recipe, processor))
        };
        let model = recipe
            .tokenizer
            .as_ref()
            .map(load)
            .transpose()
            .map_err(|(key, error)| recipe.error(&format!("tokenizer.{key}"), error))?;
        let vision = model.as_ref().and_then(|model| model.vision.as_ref());
        ensure!(
            vision.is_some() || !asks_for_images(recipe),
            recipe.error("tokenizer", "images need the settings of the model's processor\n  help: give a folder or a hub id that has a preprocessor_config.json")
        );
        let vocabulary = vocabulary(model.as_ref());
        let (shared_steps, mut inputs) = (make_all(recipe, None, &registry, &mut declared)?, Vec::new());
        for input in 0..recipe.input.len() {
            let steps = make_all(recipe, Some(input), &registry, &mut declared)?.then(&shared_steps);
            inputs.push(InputPipeline::new(recipe, input, &registry, vocabulary, &kept, steps)?);
        }
        ensure!(
            recipe.overflow != Some(Overflow::Turns) || inputs.iter().any(|pipeline| pipeline.keeps_rounds.is_some()),
            recipe.error("overflow", "this processor takes no conversations\n  help: use `drop` or `truncate`")
        );
        let kept_columns = kept.names().map(String::from).zip(kept.types()).collect();
        let tokenizer = model.as_ref().map(|model| &model.tokenizer);
        let table = output_schema(recipe, shared_columns(recipe, &inputs)?, kept_columns, tokenizer, vision.is_some())?;
        for pipeline in &mut inputs {
            pipeline.kept_fields.retain(|name| !table.leaves_out(name));
        }
        let frame = vocabulary.specials().prefix.len() + vocabulary.specials().suffix.len();
        ensure!(
            recipe.max_length.is_none_or(|length| length.get() > frame),
            recipe.error("max_length", "it leaves no room beside the special tokens")
        );
        ensure!(
            !recipe.mixes() || table.kinds().iter().any(|kind| kind.has_tokens()),
            recipe.error("mix", "mixing is by tokens, and this processor makes none")
        );
        if let Some(leak) = model
            .as_ref()
            .filter(|_| table.packed && trainer(table.target).relies_on_positions)
            .and_then(|model| isolation::leak(&model.config))
        {
            let help = "leave out `pack`; for a trainer that parts samples by `seq_lengths`, set `output.target: ids`";
            bail!(recipe.error(
                "pack",
                format!("the model {leak}, so packed samples would see each other in this trainer\n  help: {help}")
            ));
        }
        if let (Some(model), Some(vision), true) = (&model, vision, table.packed) {
            check_can_pack(recipe, vision, &model.config)?;
        }
        let earlier = Earlier::all_of(recipe)?;
        Ok(Self {
            recipe: recipe.clone(),
            model,
            inputs,
            kept,
            table,
            evaluation: OnceLock::new(),
            earlier,
            plugins,
            plugin_files,
            declared,
        })
    }

    /// The evaluation set may be large, so it is read only once there are records to hold against it.
    pub fn load_evaluation(&self) -> Result<()> {
        if let (Some(keys), None) = (&self.recipe.decontaminate, self.evaluation()) {
            let index = evaluation(&self.recipe, keys)?;
            self.evaluation.get_or_init(|| index);
        }
        Ok(())
    }

    pub(crate) fn evaluation(&self) -> Option<&ContaminationIndex> {
        self.evaluation.get()
    }

    /// Of the indexes that dedup is against.
    pub(crate) fn saved_parts(&self) -> Vec<SavedPart> {
        self.earlier.iter().flat_map(Earlier::parts).collect()
    }

    /// The tokenizer, the template, the plugins and the steps' files, by the recipe's names, unless they are from the hub.
    pub(crate) fn files_on_disk(&self) -> BTreeMap<String, PathBuf> {
        let of_tokenizer =
            self.recipe.tokenizer.iter().flat_map(|keys| [&keys.path].into_iter().chain(&keys.chat_template));
        let names = of_tokenizer.chain(self.declared.files.iter().map(|file| &file.path));
        let found = names.map(|name| (name.clone(), self.recipe.resolve(name))).filter(|(_, path)| path.exists());
        found.chain(self.recipe.plugins.iter().cloned().zip(self.plugin_files.clone())).collect()
    }

    /// None in a run without images.
    pub(crate) fn vision(&self) -> Option<&Vision> {
        self.model.as_ref()?.vision.as_ref()
    }

    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.model.as_ref().map(|model| &model.tokenizer)
    }

    /// The names of the columns that will be written, optional ones included, but for the weights that few sets have.
    pub fn output_columns(&self) -> Vec<String> {
        self.table.without_weights().outputs.iter().map(|output| output.name.clone()).collect()
    }

    /// Whether rows wait in spools until the whole corpus is known, rather than going straight to shards.
    pub(crate) fn spools(&self) -> bool {
        let recipe = &self.recipe;
        let draws = recipe.input.iter().any(|input| input.sample.is_some() || input.repeat.is_some());
        let selects =
            recipe.dedup.is_some() || recipe.decontaminate.is_some() || recipe.mixes() || !recipe.split.is_empty();
        selects || draws || recipe.shuffle || self.table.needs_facts() || self.rows_together() > 1
    }

    /// A task writes a multiple of this many samples, so that shards of a set length and batches that are padded together
    /// come out whole. How many rows packing makes is not known beforehand.
    pub(crate) fn rows_together(&self) -> u64 {
        let batch = self.recipe.pad.filter(|pad| pad.to == PadTo::Longest).map(|pad| pad.batch.get() as u64);
        match self.recipe.output.shard_rows.map(u64::from).or(batch) {
            Some(2..) if self.table.packed => u64::MAX,
            rows => rows.unwrap_or(1),
        }
    }

    pub(crate) fn identity(
        &self,
        inputs: Vec<InputFingerprint>,
        evaluation: Vec<InputFingerprint>,
    ) -> Result<Identity> {
        let mut recipe = serde_json::to_value(&self.recipe)?;
        // Defaults are filled in, and only the path is taken out, so that no key can be forgotten.
        recipe["output"].as_object_mut().and_then(|output| output.shift_remove("path"));
        recipe["output"]["target"] = json!(self.table.target);
        recipe["output"]["format"] = json!(self.table.format);
        // Each input's processor has a default of its own.
        let overflows: Vec<_> = self.inputs.iter().map(|pipeline| pipeline.fit.overflow).collect();
        recipe["overflow"] = match overflows.iter().all_equal_value() {
            _ if self.recipe.max_length.is_none() => json!(null),
            _ if self.recipe.overflow == Some(Overflow::Turns) => json!(Overflow::Turns),
            Ok(shared) => json!(shared),
            Err(_) => json!(overflows),
        };
        if let Some(keys) = &self.recipe.tokenizer {
            recipe["tokenizer"]["date"] = keys.date.as_deref().unwrap_or(DEFAULT_DATE).into();
        }
        let fingerprints = Fingerprints {
            inputs,
            evaluation,
            tokenizer: self.model.as_ref().map(|model| model.tokenizer_hash.clone()),
            template: self.model.as_ref().and_then(|model| model.template_hash.clone()),
            image_processor: self.model.as_ref().and_then(|model| model.vision_hash.clone()),
            images: None,
            plugins: self.plugins.clone(),
            earlier: self.earlier.iter().map(Earlier::fingerprint).collect(),
            step_files: self.declared.files.clone(),
            functions: self.declared.functions.clone(),
        };
        Ok(Identity {
            version: env!("CARGO_PKG_VERSION").into(),
            results_version: RESULTS_VERSION,
            recipe,
            fingerprints,
        })
    }

    pub(crate) fn stops(&self) -> Vec<String> {
        let makes_chats =
            self.inputs.iter().any(|pipeline| matches!(pipeline.columns[0].kind, Kind::Sample | Kind::Tokens));
        self.model
            .as_ref()
            .filter(|_| makes_chats)
            .map(|model| model.templates.stops(&model.tokenizer))
            .unwrap_or_default()
    }

    /// The lines that load this output in its trainer.
    pub(crate) fn loading_lines(&self, manifest: &Manifest) -> String {
        let lines = if self.vision().is_some() { images::lines } else { trainer(self.table.target).lines };
        self.advise(manifest, |advice| advice.after_fetching(lines(advice)))
    }

    pub(crate) fn advise(&self, manifest: &Manifest, lines: impl FnOnce(&Advice) -> String) -> String {
        let folder = self.recipe.resolve(&self.recipe.output.path);
        // The trainer loads the tokenizer's own EOS, whatever the recipe calls one.
        let own_eos =
            self.tokenizer().filter(|_| self.recipe.tokenizer.as_ref().is_some_and(|keys| keys.eos_token.is_none()));
        let own_eos = own_eos.and_then(|tokenizer| tokenizer.named_tokens.get("eos_token"));
        let stop = self
            .stops()
            .into_iter()
            .next()
            .or_else(|| self.recipe.tokenizer.as_ref()?.eos_token.clone())
            .filter(|stop| Some(stop) != own_eos);
        let template = self
            .model
            .as_ref()
            .filter(|_| self.recipe.tokenizer.as_ref().is_some_and(|keys| keys.chat_template.is_some()));
        let template = template.and_then(|model| model.templates.settings.sources.get("default")).map(String::as_str);
        let rendering = Rendering { other_stop: stop.as_deref(), is_changed: self.recipe.changes_template(), template };
        lines(&Advice::new(&self.table, manifest, &folder, rendering))
    }
}
