"""Moving a trained model to another survey, with the model as the prior for whatever labels that survey has."""
