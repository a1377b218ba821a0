use recipe_builtin::Sft;
use recipe_core::prelude::*;

/// `sft` under a name that is not taken.
struct Exported(Sft);

impl Processor for Exported {
    const NAME: &str = "exported_sft";
    const ABOUT: &str = Sft::ABOUT;
    const TAKES: Shape = Sft::TAKES;
    type Options = Sft;

    fn new(options: Sft, vocabulary: &dyn Vocabulary) -> Result<Self, String> {
        Sft::new(options, vocabulary).map(Self)
    }

    fn columns(&self) -> Vec<Column> {
        self.0.columns()
    }

    fn process_example(
        &self,
        example: Example,
        record: &Record,
        host: &mut dyn Host,
        out: &mut Rows,
    ) -> Result<(), Reject> {
        self.0.process_example(example, record, host, out)
    }
}

recipe_core::export!(Exported);
