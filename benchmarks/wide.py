RACES = []
