"""Stage four: an `Attribution` gets a `Judgement`: a verdict, its confidence, and what-ifs."""
